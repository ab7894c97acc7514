"""Finds and lifts the stored hard bounces that the classifier would now call soft."""

from collections.abc import AsyncIterator, Sequence

from postroom.addresses import mask_address
from postroom_core.access.audit import audit_each
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import Reach, requires
from postroom_core.admin.suppressions import view_of
from postroom_core.inbound.misjudged_bounces import MisjudgedBounce, find_misjudged, lift_misjudged
from postroom_core.runtime.resources import Runtime

BATCH = 500
# Each bounce has to be classified again, so one call stops after this many and returns a cursor.
EXAMINED_PER_PAGE = 20_000


@requires(Permission.VIEW, to="list suppressions", reach=Reach.TENANTS)
async def find(runtime: Runtime, caller: Caller, *, after: int, limit: int) -> tuple[list[MisjudgedBounce], int | None]:
    """Returns the oldest first, and the next page's `after`. A page may be short or empty though more follow."""
    found: list[MisjudgedBounce] = []
    for _ in range(EXAMINED_PER_PAGE // BATCH):
        async with runtime.database.autocommit() as connection:
            page = await find_misjudged(connection, runtime.keyring, view_of(caller), after=after, limit=BATCH)
        found += page.found
        if len(found) > limit:
            return found[:limit], int(found[limit - 1].id)
        if page.next is None:
            return found, None
        after = page.next
    return found, after


@requires(Permission.VIEW, to="list suppressions", reach=Reach.TENANTS)
async def list_all(runtime: Runtime, caller: Caller) -> list[MisjudgedBounce]:
    return [one async for page in _pages(runtime, caller) for one in page]


async def _pages(runtime: Runtime, caller: Caller) -> AsyncIterator[list[MisjudgedBounce]]:
    after: int | None = 0
    while after is not None:
        found, after = await find(runtime, caller, after=after, limit=BATCH)
        yield found


@requires(Permission.SUPPORT, to="lift a suppression", reach=Reach.TENANTS)
async def lift(runtime: Runtime, caller: Caller, ids: Sequence[int] | None) -> int:
    """Lifts those of `ids` that are still misjudged, or all of them if `ids` is None. Returns how many."""
    count = 0
    if ids is None:
        async for found in _pages(runtime, caller):
            count += await lift(runtime, caller, [int(one.id) for one in found])
        return count
    for start in range(0, len(ids), BATCH):
        async with runtime.database.transaction() as connection:
            lifted = await lift_misjudged(connection, runtime.keyring, view_of(caller), ids[start : start + BATCH])
            masked = [mask_address(one.address) for one in lifted]
            await audit_each(connection, caller, "suppression.lift_soft_bounce", masked)
        count += len(lifted)
    return count
