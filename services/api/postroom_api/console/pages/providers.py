"""How each provider is doing."""

from starlette.responses import Response

from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.accounts.state import Availability, provider_states
from postroom_core.admin import accounts as operations

pages = Pages()


@pages.get("/providers", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        states = await provider_states(connection, visit.runtime.credentials)
    states.sort(key=lambda state: (state.condition is Availability.DISABLED, not state.default))
    return visit.render("providers.html", providers=states)


@pages.action("/providers/{name}/pause", Permission.ADMIN, back="/providers")
async def pause(visit: ConsoleRequest) -> str:
    await operations.pause(visit.runtime, visit.caller, visit.name)
    return f"Paused {visit.name}. Its mail waits, and does not go to a fallback."


@pages.action("/providers/{name}/resume", Permission.ADMIN, back="/providers")
async def resume(visit: ConsoleRequest) -> str:
    await operations.resume(visit.runtime, visit.caller, visit.name)
    return f"Mail goes to {visit.name} again."


@pages.action("/providers/{name}/test", Permission.ADMIN, back="/providers")
async def send_test(visit: ConsoleRequest) -> Response:
    result = await operations.send_test(visit.runtime, visit.caller, visit.name, visit.field("to").strip())
    return visit.to_message(result, "the test")
