"""The webhook inbox: what providers and unsubscribe links have posted."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from postroom_api.dependencies import Admin, Manager, Shared, Viewer
from postroom_api.pagination import Page, PageQuery
from postroom_api.parameters import Id, Text
from postroom_core.admin import webhook_inbox as operations
from postroom_core.inbound.webhook_inbox import InboxEntry, InboxStatus, find_entries, get_entry

router = APIRouter(prefix="/webhook-inbox", tags=["webhook inbox"])

_BYTES = "application/octet-stream"


class InboxQuery(PageQuery):
    status: InboxStatus | None = None
    provider: Text | None = None


class Reprocessed(BaseModel, frozen=True):
    reprocessed: int


@router.get("")
async def list_webhooks(backend: Shared, _: Viewer, query: Annotated[InboxQuery, Query()]) -> Page[InboxEntry]:
    """Newest first."""
    window = query.window
    async with backend.database.autocommit() as connection:
        return window.page(await find_entries(connection, **query.filters, before=window.before, limit=window.fetch))


@router.post("/reprocess-failed")
async def reprocess_failed_webhooks(backend: Shared, caller: Manager) -> Reprocessed:
    return Reprocessed(reprocessed=len(await operations.reprocess_failed(backend.runtime, caller)))


@router.get("/{id}")
async def get_webhook(backend: Shared, _: Viewer, id: Id) -> InboxEntry:
    async with backend.database.autocommit() as connection:
        return await get_entry(connection, id)


@router.get("/{id}/payload", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
async def read_webhook_payload(backend: Shared, caller: Admin, id: Id) -> Response:
    """As it was posted, with addresses and often the subject. Every read is audited."""
    return Response(await operations.read_payload(backend.runtime, caller, id), media_type=_BYTES)


@router.post("/{id}/reprocess", status_code=202)
async def reprocess_webhook(backend: Shared, caller: Manager, id: Id) -> InboxEntry:
    """Events that were applied before are not applied twice."""
    await operations.reprocess(backend.runtime, caller, id)
    async with backend.database.autocommit() as connection:
        return await get_entry(connection, id)


@router.delete("/{id}", status_code=204)
async def discard_webhook(backend: Shared, caller: Manager, id: Id) -> None:
    """Delete a failed entry for good. Until then it is kept, as it may hold an opt-out."""
    await operations.discard(backend.runtime, caller, id)
