"""The page that lists and pauses producers. A name is sent in the form, because it may hold any character."""

from starlette.responses import Response

from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.admin import producers, sealing
from postroom_core.admin.search import Search

pages = Pages()


@pages.get("/producers", producers.list_all)
async def listing(request: ConsoleRequest) -> Response:
    states = await request.run(producers.list_all)
    states.sort(key=lambda state: (not state.paused, -state.waiting))
    searches = {state.name: request.seal_search(Search(producer=state.name)) for state in states if state.waiting}
    key, uses = await request.run(sealing.get_public_key), await request.run(sealing.list_uses)
    return request.render("producers.html", producers=states, searches=searches, sealing_key=key, sealing_uses=uses)


@pages.action("/producers/pause", producers.pause, back="/producers")
async def pause(request: ConsoleRequest) -> str:
    name = request.field("name")
    if await request.run(producers.pause, name):
        return f"Paused {name}. Its deliveries wait on every channel, including SECURITY mail, until it is resumed."
    return f"{name} was paused already."


@pages.action("/producers/resume", producers.resume, back="/producers")
async def resume(request: ConsoleRequest) -> str:
    name = request.field("name")
    changed = await request.run(producers.resume, name)
    return f"Resumed {name}." if changed else f"{name} was not paused."
