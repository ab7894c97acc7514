"""The pages for signing in and out, which establish the caller, and the page of the audit log."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from postroom_api.console.formats import sentence
from postroom_api.console.request import ConsoleRequest, local_path
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.sessions import caller_of_session, end_session, new_token, redeem_link, start_session
from postroom_core.admin import audit_log, producers

pages = Pages()


def _form(request: ConsoleRequest, wanted: str | None, problem: str = "", status: int = 200) -> Response:
    page = request.render("sign_in.html", status_code=status, next=local_path(wanted, "/"), problem=problem)
    return request.with_token(page, request.token)


async def _sign_in(request: ConsoleRequest, caller: Caller, wanted: str | None) -> Response:
    if not caller.may(Permission.VIEW):
        return _form(request, wanted, "This key can only send. The console needs one with view, manage or admin.", 403)
    token = await start_session(request.runtime, caller, request.token)
    return request.with_token(request.redirect(local_path(wanted, "/")), token)


@pages.get("/sign-in", None)
async def form(request: ConsoleRequest) -> Response:
    return _form(request, request.query("next"))


@pages.post("/sign-in", None)
async def with_key(request: ConsoleRequest) -> Response:
    try:
        caller = await request.backend.admit(request.http, request.field("key"))
    except HTTPException as refusal:
        return _form(request, request.field("next"), sentence(refusal.detail), refusal.status_code)
    return await _sign_in(request, caller, request.field("next"))


@pages.get("/sign-in/{token}", None)
async def with_link(request: ConsoleRequest) -> Response:
    caller = await redeem_link(request.runtime, request.http.path_params["token"])
    if caller is None and await caller_of_session(request.runtime, request.token):
        return request.redirect("/")
    if caller is None:
        return _form(request, None, "That link has been used or has expired. Sign in with a key.", 401)
    return await _sign_in(request, caller, None)


# Every key may read its own limits, so this asks only for a session.
@pages.post("/sign-out", producers.get_own_limits)
async def sign_out(request: ConsoleRequest) -> Response:
    await end_session(request.runtime, request.token)
    return request.with_token(request.redirect("/sign-in"), new_token())


@pages.get("/audit", audit_log.find)
async def list_audit_entries(request: ConsoleRequest) -> Response:
    wanted = {name: request.query(name) for name in ("actor", "action", "target")}
    found = await request.run(audit_log.find, **wanted, **request.bounds)
    return request.render("audit.html", page=request.page(found), wanted=wanted)
