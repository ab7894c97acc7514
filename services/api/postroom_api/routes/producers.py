"""Producers. Only `postroom apply` sets their limits. A broker user's name may hold a slash, hence `:path`."""

from fastapi import APIRouter

from postroom_api.backend import Backend
from postroom_api.dependencies import Manager, Shared, Viewer
from postroom_api.pagination import Page
from postroom_core.access.producer_state import ProducerState, producer_state, producer_states
from postroom_core.admin import producers as operations

router = APIRouter(prefix="/producers")


async def _state(backend: Backend, name: str) -> ProducerState:
    async with backend.database.autocommit() as connection:
        return await producer_state(connection, name)


@router.get("")
async def list_producers(backend: Shared, _: Viewer) -> Page[ProducerState]:
    """Those that have an entry, a pause, a key or waiting deliveries, with what is left of their quotas."""
    async with backend.database.autocommit() as connection:
        return Page(items=await producer_states(connection))


@router.get("/{name:path}")
async def get_producer(backend: Shared, _: Viewer, name: str) -> ProducerState:
    return await _state(backend, name)


@router.post("/{name:path}/pause")
async def pause_producer(backend: Shared, caller: Manager, name: str) -> ProducerState:
    """Hold its deliveries on every channel, SECURITY mail too. Its commands are still stored."""
    await operations.pause(backend.runtime, caller, name)
    return await _state(backend, name)


@router.post("/{name:path}/resume")
async def resume_producer(backend: Shared, caller: Manager, name: str) -> ProducerState:
    await operations.resume(backend.runtime, caller, name)
    return await _state(backend, name)
