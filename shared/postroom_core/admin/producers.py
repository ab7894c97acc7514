"""Operations on producers."""

from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.producer_state import paused_producers, require_producer
from postroom_core.delivery.health import PRODUCERS, set_paused
from postroom_core.runtime.resources import Runtime


async def pause(runtime: Runtime, caller: Caller, name: str) -> bool:
    """Its commands are still stored, but none of its deliveries is claimed. False if it was paused already."""
    return await _set_paused(runtime, caller, name, True)


async def resume(runtime: Runtime, caller: Caller, name: str) -> bool:
    """False if it was not paused."""
    return await _set_paused(runtime, caller, name, False)


async def _set_paused(runtime: Runtime, caller: Caller, name: str, paused: bool) -> bool:
    verb = "pause" if paused else "resume"
    caller.require(Permission.MANAGE, to=f"{verb} a producer")
    async with runtime.database.transaction() as connection:
        await require_producer(connection, name)
        was_paused = name in await paused_producers(connection)
        await set_paused(connection, PRODUCERS, name, paused)
        await audit(connection, caller.actor, f"producer.{verb}", name)
    return was_paused != paused
