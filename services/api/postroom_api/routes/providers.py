"""Mail providers. Only `postroom apply` configures them."""

from fastapi import APIRouter, Response
from pydantic import Field

from postroom.errors import NotFoundError
from postroom.results import Result
from postroom_api.backend import Backend
from postroom_api.commands import http_status
from postroom_api.dependencies import Admin, Shared, Viewer
from postroom_api.pagination import Page
from postroom_api.parameters import Address, Given
from postroom_core.accounts.state import ProviderState, provider_states
from postroom_core.admin import accounts as operations

router = APIRouter(prefix="/providers", tags=["providers"])


class ProviderTrial(Given):
    to: Address | None = Field(None, description="The provider's own From address, when left out.")


async def _states(backend: Backend) -> list[ProviderState]:
    async with backend.database.autocommit() as connection:
        return await provider_states(connection, backend.runtime.credentials)


async def _state(backend: Backend, name: str) -> ProviderState:
    for state in await _states(backend):
        if state.name == name:
            return state
    raise NotFoundError("there is no provider of that name")


@router.get("")
async def list_providers(backend: Shared, _: Viewer) -> Page[ProviderState]:
    """With their health, what is left of their quotas, and which of their variables are set."""
    return Page(items=await _states(backend))


@router.get("/{name}")
async def get_provider(backend: Shared, _: Viewer, name: str) -> ProviderState:
    return await _state(backend, name)


@router.post("/{name}/pause")
async def pause_provider(backend: Shared, caller: Admin, name: str) -> ProviderState:
    """Hold its mail. That spends no attempts, and nothing goes to the fallback."""
    await operations.pause(backend.runtime, caller, name)
    return await _state(backend, name)


@router.post("/{name}/resume")
async def resume_provider(backend: Shared, caller: Admin, name: str) -> ProviderState:
    await operations.resume(backend.runtime, caller, name)
    return await _state(backend, name)


@router.post("/{name}/test", status_code=202)
async def test_provider(
    backend: Shared, caller: Admin, name: str, response: Response, trial: ProviderTrial | None = None
) -> Result:
    """Queue a mail for it. The message's attempts show the provider's answer."""
    result = await operations.send_test(backend.runtime, caller, name, trial.to if trial else None)
    response.status_code = http_status(result)
    return result
