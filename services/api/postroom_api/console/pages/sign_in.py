"""Signing in and out."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from postroom_api.console.formats import sentence
from postroom_api.console.request import ConsoleRequest, local_path
from postroom_api.console.routes import Pages
from postroom_api.console.sessions import caller_of_session, end_session, new_token, redeem_link, start_session
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission

pages = Pages()


def _form(visit: ConsoleRequest, wanted: str | None, problem: str = "", status: int = 200) -> Response:
    page = visit.render("sign_in.html", status_code=status, next=local_path(wanted, "/"), problem=problem)
    return visit.with_token(page, visit.token)


async def _let_in(visit: ConsoleRequest, caller: Caller, wanted: str | None) -> Response:
    if not caller.may(Permission.VIEW):
        return _form(visit, wanted, "This key can only send. The console needs one with view, manage or admin.", 403)
    async with visit.database.transaction() as connection:
        await end_session(connection, visit.token)
        token = await start_session(connection, caller, visit.request.app.state.settings)
        await audit(connection, caller.actor, "console.sign_in", caller.key_id)
    return visit.with_token(visit.redirect(local_path(wanted, "/")), token)


@pages.get("/sign-in", None)
async def form(visit: ConsoleRequest) -> Response:
    return _form(visit, visit.query("next"))


@pages.post("/sign-in", None)
async def with_key(visit: ConsoleRequest) -> Response:
    try:
        caller = await visit.backend.admit(visit.request, visit.field("key"))
    except HTTPException as refusal:
        return _form(visit, visit.field("next"), sentence(refusal.detail), refusal.status_code)
    return await _let_in(visit, caller, visit.field("next"))


@pages.get("/sign-in/{token}", None)
async def with_link(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        caller = await redeem_link(connection, visit.request.path_params["token"])
        if caller is None and await caller_of_session(connection, visit.token):
            return visit.redirect("/")
    if caller is None:
        return _form(visit, None, "That link has been used or has expired. Sign in with a key.", 401)
    return await _let_in(visit, caller, None)


@pages.post("/sign-out", Permission.VIEW)
async def sign_out(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        await end_session(connection, visit.token)
    return visit.with_token(visit.redirect("/sign-in"), new_token())
