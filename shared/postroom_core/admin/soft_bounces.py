"""Finding and lifting the stored hard bounces that the classifier would now call soft."""

from collections.abc import AsyncIterator, Sequence

from postroom_core.access.audit import audit_each
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import requires
from postroom_core.inbound.misjudged_bounces import MisjudgedBounce, find_misjudged, lift_misjudged
from postroom_core.runtime.addresses import mask_address
from postroom_core.runtime.resources import Runtime

BATCH = 500
# Each is judged anew, so a request stops here and says where to go on.
EXAMINED_PER_PAGE = 20_000


@requires(Permission.VIEW, to="list suppressions")
async def find_page(
    runtime: Runtime, caller: Caller, *, after: int, limit: int
) -> tuple[list[MisjudgedBounce], int | None]:
    """Oldest first, with the `after` of the next page. A page may be short or empty although another follows."""
    found: list[MisjudgedBounce] = []
    for _ in range(EXAMINED_PER_PAGE // BATCH):
        async with runtime.database.autocommit() as connection:
            page = await find_misjudged(connection, runtime.keyring, after=after, limit=BATCH)
        found += page.found
        if len(found) > limit:
            return found[:limit], int(found[limit - 1].id)
        if page.next is None:
            return found, None
        after = page.next
    return found, after


async def find_all(runtime: Runtime, caller: Caller) -> AsyncIterator[list[MisjudgedBounce]]:
    after: int | None = 0
    while after is not None:
        found, after = await find_page(runtime, caller, after=after, limit=BATCH)
        yield found


@requires(Permission.MANAGE, to="lift a suppression")
async def lift(runtime: Runtime, caller: Caller, ids: Sequence[int] | None) -> int:
    """Those of `ids` that are still misjudged, or all with None. Returns how many were lifted."""
    count = 0
    if ids is None:
        async for found in find_all(runtime, caller):
            count += await lift(runtime, caller, [int(one.id) for one in found])
        return count
    for start in range(0, len(ids), BATCH):
        async with runtime.database.transaction() as connection:
            lifted = await lift_misjudged(connection, runtime.keyring, ids[start : start + BATCH])
            masked = [mask_address(one.address) for one in lifted]
            await audit_each(connection, caller.actor, "suppression.lift_soft_bounce", masked)
        count += len(lifted)
    return count
