"""Shows every sending account, with buttons to pause, resume and test it. `/providers` shows only those for mail."""

from starlette.responses import Response

from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.accounts.account import EMAIL
from postroom_core.admin import accounts
from postroom_core.delivery.health import Availability

pages = Pages()


@pages.get("/accounts", accounts.list_all)
@pages.get("/providers", accounts.list_all)
async def list_accounts(request: ConsoleRequest) -> Response:
    states = await request.run(accounts.list_all, EMAIL if request.http.url.path == "/providers" else None)
    states.sort(key=lambda state: (state.condition is Availability.DISABLED, not state.default))
    return request.render("accounts.html", accounts=states)


@pages.action("/accounts/{channel}/{name}/pause", accounts.pause, back="/accounts")
async def pause(request: ConsoleRequest) -> str:
    await request.run(accounts.pause, _channel(request), request.name)
    return f"Paused {request.name}. Its deliveries wait, and do not go to a fallback."


@pages.action("/accounts/{channel}/{name}/resume", accounts.resume, back="/accounts")
async def resume(request: ConsoleRequest) -> str:
    await request.run(accounts.resume, _channel(request), request.name)
    return f"Deliveries go to {request.name} again."


@pages.action("/accounts/{channel}/{name}/test", accounts.test, back="/accounts")
async def send_test(request: ConsoleRequest) -> Response:
    channel, to = _channel(request), request.field("to").strip()
    if channel == EMAIL:
        # A mail has a page of its own, which follows it until it has been sent.
        queued = await request.run(accounts.queue_test_mail, request.name, to)
        return request.to_message(queued, "the test")
    result = await request.run(accounts.test, channel, request.name, to, request.field("tenant").strip() or None)
    return request.redirect("/accounts", result.summary, "good" if result.passed else "bad")


def _channel(request: ConsoleRequest) -> str:
    return str(request.http.path_params["channel"])
