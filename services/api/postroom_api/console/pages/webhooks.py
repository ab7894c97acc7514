"""The webhook inbox."""

from pydantic import BaseModel
from starlette.responses import Response

from postroom_api.console.formats import counted, label
from postroom_api.console.request import PAGE_SIZE, ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.admin import webhook_inbox as operations
from postroom_core.inbound.webhook_inbox import InboxStatus, find_entries

_TABS = {"All": "/webhooks"} | {label(status): f"/webhooks?status={status}" for status in InboxStatus}

pages = Pages()


class _Wanted(BaseModel, frozen=True):
    status: InboxStatus | None


@pages.get("/webhooks", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    status = _Wanted.model_validate({"status": visit.query("status")}).status
    async with visit.database.autocommit() as connection:
        found = await find_entries(connection, status=status, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("webhooks/list.html", page=visit.page(found), status=status, tabs=_TABS)


@pages.post("/webhooks/{id}/payload", Permission.ADMIN)
async def payload(visit: ConsoleRequest) -> Response:
    posted = await operations.read_payload(visit.runtime, visit.caller, visit.id)
    return visit.render("webhooks/payload.html", id=visit.id, payload=posted.decode(errors="replace"))


@pages.action("/webhooks/{id}/reprocess", Permission.MANAGE, back="/webhooks")
async def reprocess(visit: ConsoleRequest) -> str:
    await operations.reprocess(visit.runtime, visit.caller, visit.id)
    return f"Post {visit.id} will be read again."


@pages.action("/webhooks/{id}/discard", Permission.MANAGE, back="/webhooks")
async def discard(visit: ConsoleRequest) -> str:
    await operations.discard(visit.runtime, visit.caller, visit.id)
    return f"Post {visit.id} was discarded."


@pages.action("/webhooks/reprocess", Permission.MANAGE, back="/webhooks")
async def reprocess_failed(visit: ConsoleRequest) -> str:
    ids = await operations.reprocess_failed(visit.runtime, visit.caller)
    return f"{counted(len(ids), 'post')} will be read again."
