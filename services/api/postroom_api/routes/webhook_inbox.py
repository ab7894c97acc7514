"""Routes for the webhook inbox, which stores the posts of providers and of unsubscribe links."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from postroom_api.dependencies import CurrentCaller, CurrentRuntime, needs
from postroom_api.parameters import Id, Page, PageQuery, Text
from postroom_core.admin import webhook_inbox
from postroom_core.inbound.webhook_inbox import InboxEntry, InboxStatus

router = APIRouter(prefix="/webhook-inbox", tags=["webhook inbox"])

_BYTES = "application/octet-stream"


class WebhookInboxQuery(PageQuery):
    status: InboxStatus | None = None
    provider: Text | None = None


class Reprocessed(BaseModel, frozen=True):
    reprocessed: int


@router.get("", dependencies=needs(webhook_inbox.find))
async def list_webhooks(
    runtime: CurrentRuntime, caller: CurrentCaller, query: Annotated[WebhookInboxQuery, Query()]
) -> Page[InboxEntry]:
    """List the entries of the webhook inbox, newest first."""
    return query.page(await webhook_inbox.find(runtime, caller, **query.filters, **query.bounds))


@router.post("/reprocess-failed", dependencies=needs(webhook_inbox.reprocess_failed))
async def reprocess_failed_webhooks(runtime: CurrentRuntime, caller: CurrentCaller) -> Reprocessed:
    return Reprocessed(reprocessed=len(await webhook_inbox.reprocess_failed(runtime, caller)))


@router.get("/{id}", dependencies=needs(webhook_inbox.get))
async def get_webhook(runtime: CurrentRuntime, caller: CurrentCaller, id: Id) -> InboxEntry:
    return await webhook_inbox.get(runtime, caller, id)


@router.get(
    "/{id}/payload",
    response_class=Response,
    responses={200: {"content": {_BYTES: {}}}},
    dependencies=needs(webhook_inbox.read_payload),
)
async def read_webhook_payload(runtime: CurrentRuntime, caller: CurrentCaller, id: Id) -> Response:
    """Read the payload as it was posted, with addresses and often the subject. Every read is audited."""
    return Response(await webhook_inbox.read_payload(runtime, caller, id), media_type=_BYTES)


@router.post("/{id}/reprocess", status_code=202, dependencies=needs(webhook_inbox.reprocess))
async def reprocess_webhook(runtime: CurrentRuntime, caller: CurrentCaller, id: Id) -> InboxEntry:
    """Process an entry again. Events that were applied before are not applied twice."""
    await webhook_inbox.reprocess(runtime, caller, id)
    return await webhook_inbox.get(runtime, caller, id)


@router.delete("/{id}", status_code=204, dependencies=needs(webhook_inbox.discard))
async def discard_webhook(runtime: CurrentRuntime, caller: CurrentCaller, id: Id) -> None:
    """Delete a failed entry for good. Retention keeps failed entries, because they may hold an opt-out."""
    await webhook_inbox.discard(runtime, caller, id)
