"""Routes for producers. A broker user's name may hold a slash, so the paths use `:path`."""

from fastapi import APIRouter

from postroom_api.dependencies import CurrentCaller, CurrentRuntime, needs
from postroom_api.pagination import Page
from postroom_core.access.producer_state import ProducerState
from postroom_core.admin import producers

router = APIRouter(prefix="/producers", tags=["access"])


@router.get("", dependencies=needs(producers.list_all))
async def list_producers(runtime: CurrentRuntime, caller: CurrentCaller) -> Page[ProducerState]:
    """List the producers that have an entry, a pause, a key or waiting deliveries, with their remaining quotas."""
    return Page(items=await producers.list_all(runtime, caller))


@router.get("/{name:path}", dependencies=needs(producers.get))
async def get_producer(runtime: CurrentRuntime, caller: CurrentCaller, name: str) -> ProducerState:
    return await producers.get(runtime, caller, name)


@router.post("/{name:path}/pause", dependencies=needs(producers.pause))
async def pause_producer(runtime: CurrentRuntime, caller: CurrentCaller, name: str) -> ProducerState:
    """Hold a producer's deliveries on every channel, including SECURITY mail. Its commands are still stored."""
    await producers.pause(runtime, caller, name)
    return await producers.get(runtime, caller, name)


@router.post("/{name:path}/resume", dependencies=needs(producers.resume))
async def resume_producer(runtime: CurrentRuntime, caller: CurrentCaller, name: str) -> ProducerState:
    await producers.resume(runtime, caller, name)
    return await producers.get(runtime, caller, name)
