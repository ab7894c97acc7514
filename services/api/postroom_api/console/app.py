"""The console as an ASGI application."""

import pkgutil

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from postroom_api.console import pages
from postroom_api.console.errors import error_page
from postroom_api.console.renderer import HEADERS, STATIC_DIRECTORY
from postroom_api.console.request import ConsoleRequest
from postroom_api.dependencies import Backend
from postroom_api.middleware import with_headers
from postroom_core.access.sessions import ConsoleSettings

_MODULES = pkgutil.iter_modules(pages.__path__, f"{pages.__name__}.")
ROUTES = [route for module in _MODULES for route in pkgutil.resolve_name(f"{module.name}:pages").routes]


async def _no_such_page(request: Request, error: Exception) -> Response:
    return error_page(ConsoleRequest(request), error)


def create_console(backend: Backend) -> ASGIApp:
    # These can be cached, because pages link to them with a hash of their content.
    files = with_headers(StaticFiles(directory=STATIC_DIRECTORY), {"Cache-Control": "max-age=86400"})
    console = Starlette(routes=[*ROUTES, Mount("/static", files)], exception_handlers={HTTPException: _no_such_page})
    # A redirect for a trailing slash would use the Host header and the scheme, which a proxy may have changed.
    console.router.redirect_slashes = False
    console.state.backend = backend
    # A wrong setting must stop the service now, not fail the first sign-in.
    backend.runtime.settings(ConsoleSettings)
    return with_headers(console, HEADERS)
