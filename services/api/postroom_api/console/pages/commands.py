"""Commands that made no mail: refused ones and parked ones."""

from starlette.responses import Response

from postroom.results import Refusal, ResultStatus
from postroom_api.console.request import PAGE_SIZE, ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.admin.parked import discard as discard_command
from postroom_core.admin.parked import replay as replay_command
from postroom_core.intake.parked import find_parked
from postroom_core.intake.refusals import find_refusals

pages = Pages()


@pages.get("/refusals", Permission.VIEW)
async def refusals(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        found = await find_refusals(connection, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("messages/refusals.html", page=visit.page(found))


@pages.get("/parked", Permission.VIEW)
async def parked(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        found = await find_parked(connection, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("messages/parked.html", page=visit.page(found))


@pages.action("/parked/{id}/replay", Permission.MANAGE, back="/parked")
async def replay(visit: ConsoleRequest) -> str:
    result = await replay_command(visit.runtime, visit.caller, visit.id)
    if result.status is ResultStatus.REFUSED:
        raise Refusal(result.reasons)
    return f"The command was taken in: {result.status.lower()}, with the id {result.message_id}."


@pages.action("/parked/{id}/discard", Permission.MANAGE, back="/parked")
async def discard(visit: ConsoleRequest) -> str:
    await discard_command(visit.runtime, visit.caller, visit.id)
    return "Discarded."
