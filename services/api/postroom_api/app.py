"""The application: the REST API under /v1, and the console everywhere else."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from postroom.commands import MAX_BODY_BYTES
from postroom.results import Error
from postroom_api.backend import Backend
from postroom_api.console.app import create_console
from postroom_api.errors import explain_errors
from postroom_api.middleware import Screening
from postroom_api.notifications import add_notifications
from postroom_api.openapi import describe_commands, operation_id
from postroom_api.routes import (
    access,
    brands,
    emails,
    providers,
    rejects,
    status,
    suppressions,
    templates,
    webhook_inbox,
)
from postroom_core.runtime.http_server import InFlightBodies

_ROUTES = (emails, rejects, status, templates, brands, suppressions, providers, webhook_inbox, access)


def create_api(backend: Backend) -> FastAPI:
    api = FastAPI(
        title="Postroom",
        version=version("postroom"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=operation_id,
        responses={"default": {"model": Error, "description": "An error"}},
    )
    api.state.backend = backend
    api.add_middleware(Screening)
    explain_errors(api)
    for module in _ROUTES:
        api.include_router(module.router, prefix="/v1")
    add_notifications(api)
    describe_commands(api)
    return api


def create_app(backend: Backend) -> ASGIApp:
    api, console = create_api(backend), InFlightBodies(create_console(backend), MAX_BODY_BYTES)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        for_programs = scope["path"].startswith("/v1/") or scope["path"] in ("/v1", "/openapi.json")
        await (api if for_programs else console)(scope, receive, send)

    return app
