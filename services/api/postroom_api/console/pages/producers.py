"""Who is sending, and pausing a producer. A name travels in the form, because it may hold any character."""

from starlette.responses import Response

from postroom.access.callers import Permission
from postroom.access.producer_state import producer_states
from postroom.operations import producers as operations
from postroom_api.console.routing import Pages
from postroom_api.console.search import Search, seal_search
from postroom_api.console.visit import Visit

pages = Pages()


@pages.get("/producers", Permission.VIEW)
async def listing(visit: Visit) -> Response:
    async with visit.database.autocommit() as connection:
        states = await producer_states(connection)
    states.sort(key=lambda state: (not state.paused, -state.waiting))
    searches = {state.name: seal_search(visit, Search(producer=state.name)) for state in states if state.waiting}
    return visit.render("producers.html", producers=states, searches=searches)


@pages.action("/producers/pause", Permission.MANAGE, back="/producers")
async def pause(visit: Visit) -> str:
    name = visit.field("name")
    if await operations.pause(visit.runtime, visit.caller, name):
        return f"Paused {name}. Its deliveries wait on every channel, SECURITY mail too, until it is resumed."
    return f"{name} was paused already."


@pages.action("/producers/resume", Permission.MANAGE, back="/producers")
async def resume(visit: Visit) -> str:
    name = visit.field("name")
    changed = await operations.resume(visit.runtime, visit.caller, name)
    return f"Resumed {name}." if changed else f"{name} was not paused."
