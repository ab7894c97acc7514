"""Who is sending, and pausing a producer. A name travels in the form, because it may hold any character."""

from starlette.responses import Response

from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_api.console.search import Search, seal_search
from postroom_core.access.callers import Permission
from postroom_core.access.producer_state import producer_states
from postroom_core.admin import producers as operations

pages = Pages()


@pages.get("/producers", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        states = await producer_states(connection)
    states.sort(key=lambda state: (not state.paused, -state.waiting))
    searches = {state.name: seal_search(visit, Search(producer=state.name)) for state in states if state.waiting}
    return visit.render("producers.html", producers=states, searches=searches)


@pages.action("/producers/pause", Permission.MANAGE, back="/producers")
async def pause(visit: ConsoleRequest) -> str:
    name = visit.field("name")
    if await operations.pause(visit.runtime, visit.caller, name):
        return f"Paused {name}. Its deliveries wait on every channel, SECURITY mail too, until it is resumed."
    return f"{name} was paused already."


@pages.action("/producers/resume", Permission.MANAGE, back="/producers")
async def resume(visit: ConsoleRequest) -> str:
    name = visit.field("name")
    changed = await operations.resume(visit.runtime, visit.caller, name)
    return f"Resumed {name}." if changed else f"{name} was not paused."
