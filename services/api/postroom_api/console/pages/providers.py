"""How each provider is doing."""

from starlette.responses import Response

from postroom.access.callers import Permission
from postroom.email.provider_state import Condition, provider_states
from postroom.operations import providers as operations
from postroom_api.console.routing import Pages
from postroom_api.console.visit import Visit

pages = Pages()


@pages.get("/providers", Permission.VIEW)
async def listing(visit: Visit) -> Response:
    async with visit.database.autocommit() as connection:
        states = await provider_states(connection, visit.runtime.credentials)
    states.sort(key=lambda state: (state.condition is Condition.DISABLED, not state.default))
    return visit.render("providers.html", providers=states)


@pages.action("/providers/{name}/pause", Permission.ADMIN, back="/providers")
async def pause(visit: Visit) -> str:
    await operations.pause(visit.runtime, visit.caller, visit.name)
    return f"Paused {visit.name}. Its mail waits, and does not go to a fallback."


@pages.action("/providers/{name}/resume", Permission.ADMIN, back="/providers")
async def resume(visit: Visit) -> str:
    await operations.resume(visit.runtime, visit.caller, visit.name)
    return f"Mail goes to {visit.name} again."


@pages.action("/providers/{name}/test", Permission.ADMIN, back="/providers")
async def send_test(visit: Visit) -> Response:
    result = await operations.send_test(visit.runtime, visit.caller, visit.name, visit.field("to").strip())
    return visit.to_message(result, "the test")
