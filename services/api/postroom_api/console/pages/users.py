"""The page that shows which producer owns which users, and moves users to another producer."""

from urllib.parse import urlencode

from starlette.responses import Response

from postroom_api.console.formats import counted
from postroom_api.console.request import PAGE_SIZE, ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.admin import users
from postroom_core.notifications.ownership import Transfer

pages = Pages()


@pages.get("/users", users.find)
async def listing(request: ConsoleRequest) -> Response:
    sealed = request.query("user")
    typed = request.unseal(sealed, "user") if sealed else ""
    found, more = await users.find(request.runtime, request.caller, typed, limit=PAGE_SIZE)
    owners = await users.list_owners(request.runtime, request.caller)
    return request.render("notifications/users.html", typed=typed, users=found, more=more, owners=owners)


@pages.post("/users/search", users.find)
async def search(request: ConsoleRequest) -> Response:
    typed = request.field("user").strip()[:1000]
    return request.redirect(f"/users?{urlencode({'user': request.seal(typed, 'user')})}" if typed else "/users")


@pages.action("/users/transfer", users.transfer, back="/users")
async def transfer(request: ConsoleRequest) -> str:
    wanted = Transfer.model_validate(request.filled("to", "user_id", "owner") | {"unowned": "unowned" in request.form})
    moved = await users.transfer(request.runtime, request.caller, wanted)
    return f"Gave {counted(moved, 'user')} to {wanted.to}."
