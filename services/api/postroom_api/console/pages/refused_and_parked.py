"""The pages for commands that did not become a message, because they were refused or parked."""

from starlette.responses import Response

from postroom.results import Refusal, ResultStatus
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.admin import messages, parked

pages = Pages()


@pages.get("/refusals", messages.find_refused)
async def list_refusals(request: ConsoleRequest) -> Response:
    found = await messages.find_refused(request.runtime, request.caller, **request.bounds)
    return request.render("messages/refusals.html", page=request.page(found))


@pages.get("/parked", parked.find)
async def list_parked(request: ConsoleRequest) -> Response:
    found = await parked.find(request.runtime, request.caller, **request.bounds)
    return request.render("messages/parked.html", page=request.page(found))


@pages.action("/parked/{id}/replay", parked.replay, back="/parked")
async def replay(request: ConsoleRequest) -> str:
    result = await parked.replay(request.runtime, request.caller, request.id)
    if result.status is ResultStatus.REFUSED:
        raise Refusal(result.reasons)
    return f"The command was taken in: {result.status.lower()}, with the id {result.message_id}."


@pages.action("/parked/{id}/discard", parked.discard, back="/parked")
async def discard(request: ConsoleRequest) -> str:
    await parked.discard(request.runtime, request.caller, request.id)
    return "Discarded."
