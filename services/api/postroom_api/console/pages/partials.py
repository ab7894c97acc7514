"""The pages that show partials, and the templates that use them."""

from starlette.responses import Response

from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.admin import files, partials

pages = Pages()


@pages.get("/partials", partials.list_all)
async def listing(request: ConsoleRequest) -> Response:
    return request.render("templates/partials.html", partials=await request.run(partials.list_all))


@pages.get("/partials/{name}", partials.get)
async def show(request: ConsoleRequest) -> Response:
    partial = await request.run(partials.get, request.name)
    managed_by = await request.run_if_allowed(files.get_owner, "partials", partial.name)
    return request.render("templates/partial.html", partial=partial, managed_by=managed_by)
