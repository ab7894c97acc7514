"""Operations on producers."""

from collections.abc import Sequence

from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.producer_state import paused_producers, producer_state, producer_states, require_producer
from postroom_core.access.producers import Producer, load_producers
from postroom_core.admin.operation import Reach, reads, requires
from postroom_core.delivery.health import PRODUCERS, set_paused
from postroom_core.delivery.queues import find_producers_over_quota
from postroom_core.runtime.resources import Runtime
from postroom_core.tenants.scope import covers

list_all = reads(producer_states, Permission.VIEW, to="look at producers")
get = reads(producer_state, Permission.VIEW, to="look at producers")


@requires(Permission.VIEW, to="look at producers")
async def list_held(runtime: Runtime, caller: Caller) -> tuple[Sequence[str], Sequence[str]]:
    """Returns the names of the paused producers, and of those that are over their quota."""
    async with runtime.database.autocommit() as connection:
        return await paused_producers(connection), await find_producers_over_quota(connection)


@requires(Permission.VIEW, to="look at producers")
async def list_problems(runtime: Runtime, caller: Caller) -> list[str]:
    async with runtime.database.autocommit() as connection:
        return list((await load_producers(connection)).problems())


@requires(*Permission, to="read its own limits", reach=Reach.SHARED)
async def get_own_limits(runtime: Runtime, caller: Caller) -> Producer | None:
    """A producer may send for more tenants than this key of it may, and those are left out."""
    async with runtime.database.autocommit() as connection:
        limits = (await load_producers(connection)).limits_of(caller.name)
    if limits is None or limits.tenants is None:
        return limits
    return limits.model_copy(update={"tenants": tuple(one for one in limits.tenants if covers(caller.bound_to, one))})


@requires(Permission.MANAGE, to="pause a producer")
async def pause(runtime: Runtime, caller: Caller, name: str) -> bool:
    """Its commands are still stored, but none of its deliveries is claimed. Returns False if it was paused already."""
    return await _set_paused(runtime, caller, name, True)


@requires(Permission.MANAGE, to="resume a producer")
async def resume(runtime: Runtime, caller: Caller, name: str) -> bool:
    """Returns False if it was not paused."""
    return await _set_paused(runtime, caller, name, False)


async def _set_paused(runtime: Runtime, caller: Caller, name: str, paused: bool) -> bool:
    async with runtime.database.transaction() as connection:
        await require_producer(connection, name)
        was_paused = name in await paused_producers(connection)
        await set_paused(connection, PRODUCERS, name, paused)
        await audit(connection, caller.actor, "producer.pause" if paused else "producer.resume", name)
    return was_paused != paused
