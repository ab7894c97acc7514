"""The suppression list."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from pydantic import BaseModel
from starlette.datastructures import UploadFile
from starlette.responses import Response, StreamingResponse

from postroom.errors import ConflictError, PostroomError
from postroom_api.console.failures import MISTAKES, lines_of
from postroom_api.console.formats import counted, sentence
from postroom_api.console.request import MAX_FORM_BYTES, PAGE_SIZE, ConsoleRequest, Page
from postroom_api.console.routes import Pages
from postroom_api.console.search import MAX_TEXT_LENGTH
from postroom_core.access.callers import Permission
from postroom_core.admin import soft_bounces
from postroom_core.admin import suppressions as operations
from postroom_core.admin.suppression_files.import_history import find_imports, get_import
from postroom_core.admin.suppression_files.import_report import ImportReport, explain
from postroom_core.email.lookup import parse_id
from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.standby import UNDO_WITHIN
from postroom_core.suppressions.store import SuppressionFilter, find_suppressions
from postroom_core.suppressions.suppression import (
    Scope,
    SuppressionError,
    SuppressionReason,
    read_expiry,
    suppression_key,
)

_CHOICES: dict[str, Any] = {"scopes": list(Scope), "reasons": list(SuppressionReason)}

pages = Pages()


class _Chosen(BaseModel, frozen=True):
    scope: Scope | None = None
    reason: SuppressionReason | None = None


def _chosen(visit: ConsoleRequest) -> _Chosen:
    return _Chosen.model_validate(visit.filled("scope", "reason"))


def _filter(typed: str, chosen: _Chosen) -> SuppressionFilter:
    with suppress(SuppressionError):
        return SuppressionFilter(address=suppression_key(typed), scope=chosen.scope, reason=chosen.reason)
    return SuppressionFilter(search=typed, scope=chosen.scope, reason=chosen.reason)


@pages.get("/suppressions", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    typed = visit.unseal(sealed, "suppressions") if (sealed := visit.query("q")) else ""
    wanted = _filter(typed, _Chosen.model_validate({name: visit.query(name) for name in _Chosen.model_fields}))
    async with visit.database.autocommit() as connection:
        blocklist = Blocklist(visit.runtime)
        found = await find_suppressions(connection, blocklist, wanted, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("suppressions/list.html", page=visit.page(found), typed=typed, wanted=wanted, **_CHOICES)


@pages.post("/suppressions/search", Permission.VIEW)
async def search(visit: ConsoleRequest) -> Response:
    typed = visit.field("search").strip()[:MAX_TEXT_LENGTH]
    query = visit.filled("scope", "reason") | ({"q": visit.seal(typed, "suppressions")} if typed else {})
    return visit.redirect(f"/suppressions?{urlencode(query)}")


def _form(
    visit: ConsoleRequest, page: str, problems: Sequence[str] = (), report: ImportReport | None = None
) -> Response:
    return visit.render(
        f"suppressions/{page}.html",
        status_code=422 if problems else 200,
        typed=visit.field,
        problems=problems,
        report=report,
        explain=explain,
        megabytes=MAX_FORM_BYTES // 2**20,
        **_CHOICES,
    )


@pages.get("/suppressions/new", Permission.MANAGE)
async def new(visit: ConsoleRequest) -> Response:
    return _form(visit, "new")


@pages.post("/suppressions/new", Permission.MANAGE)
async def add(visit: ConsoleRequest) -> Response:
    try:
        chosen, expiry = _chosen(visit), visit.field("expires_at").strip()
        added = await operations.add(
            visit.runtime,
            visit.caller,
            visit.field("address"),
            source="console",
            scope=chosen.scope or Scope.ALL,
            reason=chosen.reason or SuppressionReason.MANUAL,
            note=visit.field("note"),
            expires_at=read_expiry(expiry) if expiry else None,
        )
    except MISTAKES as mistake:
        return _form(visit, "new", lines_of(mistake))
    return visit.redirect("/suppressions", "Suppressed." if added else "That suppression was there already.")


@pages.action("/suppressions/lift", Permission.MANAGE, back="/suppressions")
async def lift(visit: ConsoleRequest) -> str:
    chosen = _chosen(visit)
    removal = await operations.remove(
        visit.runtime,
        visit.caller,
        visit.field("address"),
        scope=chosen.scope,
        reason=chosen.reason,
        lift_complaint=chosen.reason is SuppressionReason.COMPLAINT,
    )
    if removal.kept:
        return "Lifted. The address has another suppression, which stays."
    return "Lifted. Mail that was held back goes out only if you resend it."


@pages.get("/suppressions/soft-bounces", Permission.VIEW)
async def list_soft_bounces(visit: ConsoleRequest) -> Response:
    path, after = visit.request.url.path, parse_id(visit.query("after") or "0")
    found, onward = await soft_bounces.find_page(visit.runtime, visit.caller, after=after, limit=PAGE_SIZE)
    page = Page(found, path if after else None, None if onward is None else f"{path}?after={onward}")
    return visit.render("suppressions/soft_bounces.html", page=page)


@pages.action("/suppressions/soft-bounces/lift", Permission.MANAGE, back="/suppressions/soft-bounces")
async def lift_soft_bounces(visit: ConsoleRequest) -> str:
    ids = None if visit.field("all") else visit.ids("id")
    if ids == []:
        raise PostroomError("tick the addresses to lift")
    lifted = await soft_bounces.lift(visit.runtime, visit.caller, ids)
    return f"Lifted {counted(lifted, 'suppression')}. Mail that was held back goes out only if you resend it."


@pages.get("/suppressions/import", Permission.MANAGE)
async def choose_file(visit: ConsoleRequest) -> Response:
    return _form(visit, "import")


@pages.post("/suppressions/import", Permission.MANAGE)
async def import_file(visit: ConsoleRequest) -> Response:
    try:
        chosen, upload = _chosen(visit), visit.form.get("file")
        if not isinstance(upload, UploadFile) or not upload.filename:
            raise PostroomError("choose a file")
        report = await operations.import_csv(
            visit.runtime,
            visit.caller,
            upload.file,
            name=upload.filename,
            scope=chosen.scope or Scope.ALL,
            reason=chosen.reason,
        )
    except MISTAKES as mistake:
        # Only the check of the file promises that nothing was written.
        if isinstance(mistake, ConflictError):
            raise
        return _form(visit, "import", [sentence(line) for line in lines_of(mistake)])
    return _form(visit, "import", report=report)


@pages.get("/suppressions/imports", Permission.VIEW)
async def imports(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        found = await find_imports(connection, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("suppressions/imports.html", page=visit.page(found))


@pages.get("/suppressions/imports/{id}/undo", Permission.MANAGE)
async def confirm_undo(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        found = await get_import(connection, visit.id)
    return visit.render("suppressions/undo.html", one=found, days=UNDO_WITHIN.days)


@pages.action("/suppressions/imports/{id}/undo", Permission.MANAGE, back="/suppressions/imports")
async def undo(visit: ConsoleRequest) -> str:
    undone = await operations.undo_import(visit.runtime, visit.caller, visit.id)
    kept = f" Kept {undone.kept:,} that another source also asks for." if undone.kept else ""
    return f"Removed {counted(undone.removed, 'suppression')}.{kept}"


@pages.post("/suppressions/export", Permission.MANAGE)
async def export(visit: ConsoleRequest) -> Response:
    lines = await operations.export_csv(visit.runtime, visit.caller)
    download = {"Content-Disposition": 'attachment; filename="suppressions.csv"'}
    return StreamingResponse(lines, media_type="text/csv", headers=download)
