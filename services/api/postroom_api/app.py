"""The application: the REST API under /v1, and the console everywhere else."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp

from postroom_api.backend import Backend
from postroom_api.errors import explain_errors
from postroom_api.notifications import add_notifications


def create_api(backend: Backend) -> FastAPI:
    api = FastAPI(title="Postroom", version=version("postroom"), docs_url=None, redoc_url=None, redirect_slashes=False)
    api.state.backend = backend
    explain_errors(api)
    add_notifications(api)
    return api


def create_app(backend: Backend) -> ASGIApp:
    return create_api(backend)
