"""The console as an ASGI application."""

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from postroom_api.backend import Backend
from postroom_api.console.errors import error_page
from postroom_api.console.pages import (
    audit_log,
    brands,
    bulk_cancel,
    home,
    messages,
    notifications,
    producers,
    providers,
    refused_and_parked,
    sign_in,
    suppressions,
    templates,
    users,
    webhook_inbox,
)
from postroom_api.console.renderer import HEADERS, STATIC_DIRECTORY
from postroom_api.console.request import ConsoleRequest
from postroom_core.access.sessions import ConsoleSettings

_MAIL = (messages, bulk_cancel, refused_and_parked, suppressions, templates, brands, webhook_inbox)
_SECTIONS = (sign_in, home, *_MAIL, notifications, users, producers, providers, audit_log)
ROUTES = [route for section in _SECTIONS for route in section.pages.routes]


def _with_headers(app: ASGIApp, defaults: dict[str, str]) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in defaults.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped


async def _no_such_page(request: Request, error: Exception) -> Response:
    return error_page(ConsoleRequest(request), error)


def create_console(backend: Backend) -> ASGIApp:
    # These can be cached, because pages link to them with a hash of their content.
    files = _with_headers(StaticFiles(directory=STATIC_DIRECTORY), {"Cache-Control": "max-age=86400"})
    console = Starlette(routes=[*ROUTES, Mount("/static", files)], exception_handlers={HTTPException: _no_such_page})
    # A redirect for a trailing slash would use the Host header and the scheme, which a proxy may have changed.
    console.router.redirect_slashes = False
    console.state.backend = backend
    # A wrong setting must stop the service now, not fail the first sign-in.
    backend.runtime.settings(ConsoleSettings)
    return _with_headers(console, HEADERS)
