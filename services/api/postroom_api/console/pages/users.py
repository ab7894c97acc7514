"""Which producer owns which users, and giving them to another."""

from contextlib import suppress
from urllib.parse import urlencode

from starlette.responses import Response

from postroom.errors import NotFoundError
from postroom_api.console.formats import counted
from postroom_api.console.request import PAGE_SIZE, ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.admin import notifications as operations
from postroom_core.notifications.directory import get_user, users_with_address
from postroom_core.notifications.ownership import Transfer, count_by_owner

pages = Pages()


@pages.get("/users", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    sealed = visit.query("user")
    typed = visit.unseal(sealed, "user") if sealed else ""
    users = []
    async with visit.database.autocommit() as connection:
        sharing = await users_with_address(connection, typed) if "@" in typed else ()
        for user_id in dict.fromkeys(filter(None, (typed, *sharing[:PAGE_SIZE]))):
            with suppress(NotFoundError):
                users.append(await get_user(connection, user_id))
        owners = await count_by_owner(connection)
    return visit.render(
        "notifications/users.html", typed=typed, users=users, more=len(sharing[PAGE_SIZE:]), owners=owners
    )


@pages.post("/users/search", Permission.VIEW)
async def search(visit: ConsoleRequest) -> Response:
    typed = visit.field("user").strip()[:1000]
    return visit.redirect(f"/users?{urlencode({'user': visit.seal(typed, 'user')})}" if typed else "/users")


@pages.action("/users/transfer", Permission.ADMIN, back="/users")
async def transfer(visit: ConsoleRequest) -> str:
    wanted = Transfer.model_validate(visit.filled("to", "user_id", "owner") | {"unowned": "unowned" in visit.form})
    moved = await operations.transfer_users(visit.runtime, visit.caller, wanted)
    return f"Gave {counted(moved, 'user')} to {wanted.to}."
