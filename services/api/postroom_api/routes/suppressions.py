"""Addresses that must not be written to. Changes take the address in the body, which proxies do not log."""

import io
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from postroom.errors import PostroomError
from postroom_api.dependencies import Manager, Shared, Viewer
from postroom_api.pagination import Page, PageQuery
from postroom_api.parameters import Address, Given, Id, Text, Time
from postroom_core.admin import soft_bounces
from postroom_core.admin import suppressions as operations
from postroom_core.admin.suppression_files.import_history import SuppressionImport, Undone, find_imports
from postroom_core.admin.suppression_files.import_report import ImportReport
from postroom_core.email.lookup import parse_id
from postroom_core.inbound.misjudged_bounces import MisjudgedBounce
from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.store import Removal, Suppression, SuppressionFilter, find_suppressions
from postroom_core.suppressions.suppression import Scope, SuppressionReason

router = APIRouter(prefix="/suppressions", tags=["suppressions"])

_CSV = {"content": {"text/csv": {"schema": {"type": "string"}}}}


class SuppressionQuery(PageQuery):
    address: Address | None = Field(None, description="Exactly this one, also if the person was erased.")
    search: Text | None = Field(None, description="Any part of an address, such as `@example.com`.")
    scope: Scope | None = None
    reason: SuppressionReason | None = None


class NewSuppression(Given):
    address: Address
    scope: Scope = Scope.ALL
    reason: SuppressionReason = SuppressionReason.MANUAL
    note: Text | None = None
    expires_at: Time | None = None


class Added(BaseModel, frozen=True):
    added: bool = Field(description="False when it was there already, for at least as long.")


class Lifting(Given):
    address: Address
    scope: Scope | None = None
    reason: SuppressionReason | None = None
    lift_complaint: bool = Field(False, description="Also if the person reported spam. It needs `admin`.")


class SoftBounceLifting(Given):
    ids: list[str] | None = Field(None, min_length=1, max_length=10_000)
    all: bool = Field(False, description="Every one, in place of `ids`.")


class Lifted(BaseModel, frozen=True):
    lifted: int


class ImportDefaults(Given):
    scope: Scope = Field(Scope.ALL, description="For lines that name none.")
    reason: SuppressionReason | None = Field(None, description="Required for lines that name none.")
    name: Text | None = Field(None, description="The file's name, for the list of imports.")


@router.get("")
async def list_suppressions(
    backend: Shared, _: Viewer, query: Annotated[SuppressionQuery, Query()]
) -> Page[Suppression]:
    """Those in force, newest first."""
    wanted, window = SuppressionFilter(**query.filters), query.window
    async with backend.database.autocommit() as connection:
        found = await find_suppressions(
            connection, Blocklist(backend.runtime), wanted, before=window.before, limit=window.fetch
        )
    return window.page(found)


@router.post("", status_code=201, responses={200: {"model": Added, "description": "It was there already"}})
async def add_suppression(backend: Shared, caller: Manager, new: NewSuppression, response: Response) -> Added:
    added = await operations.add(backend.runtime, caller, source="api", **new.model_dump())
    response.status_code = 201 if added else 200
    return Added(added=added)


@router.post("/remove")
async def remove_suppressions(backend: Shared, caller: Manager, lifting: Lifting) -> Removal:
    """Let mail go to an address again. Its own opt-outs go only if they are all that matches."""
    return await operations.remove(backend.runtime, caller, **lifting.model_dump())


@router.get("/soft-bounces")
async def list_soft_bounces(
    backend: Shared, caller: Viewer, query: Annotated[PageQuery, Query()]
) -> Page[MisjudgedBounce]:
    """Hard bounces in force that would now be called soft, oldest first. A page may be empty and have a cursor."""
    found, after = await soft_bounces.find_page(
        backend.runtime, caller, after=int(query.cursor or 0), limit=query.limit
    )
    return Page(items=found, next_cursor=None if after is None else str(after))


@router.post("/soft-bounces/lift")
async def lift_soft_bounces(backend: Shared, caller: Manager, lifting: SoftBounceLifting) -> Lifted:
    """Each is judged again first, and left alone unless it is still soft."""
    if bool(lifting.ids) == lifting.all:
        raise PostroomError("give either `ids` or `all`")
    ids = list(map(parse_id, lifting.ids)) if lifting.ids else None
    return Lifted(lifted=await soft_bounces.lift(backend.runtime, caller, ids))


@router.post("/import", openapi_extra={"requestBody": {"required": True} | _CSV})
async def import_suppressions(
    request: Request, backend: Shared, caller: Manager, defaults: Annotated[ImportDefaults, Query()]
) -> ImportReport:
    """The body is a CSV file, which is checked whole first. Bad lines are listed, and the rest is imported."""
    file = io.BytesIO(await request.body())
    return await operations.import_csv(backend.runtime, caller, file, **defaults.model_dump())


@router.get("/imports")
async def list_imports(backend: Shared, _: Viewer, query: Annotated[PageQuery, Query()]) -> Page[SuppressionImport]:
    """Newest first."""
    window = query.window
    async with backend.database.autocommit() as connection:
        return window.page(await find_imports(connection, before=window.before, limit=window.fetch))


@router.post("/imports/{id}/undo")
async def undo_import(backend: Shared, caller: Manager, id: Id) -> Undone:
    """Put back what was there before, and leave alone what has happened since. With complaints it needs `admin`."""
    return await operations.undo_import(backend.runtime, caller, id)


@router.get("/export", response_class=Response, responses={200: _CSV})
async def export_suppressions(backend: Shared, caller: Manager) -> Response:
    pages = await operations.export_csv(backend.runtime, caller)
    return StreamingResponse(pages, 200, {"Content-Disposition": 'attachment; filename="suppressions.csv"'}, "text/csv")
