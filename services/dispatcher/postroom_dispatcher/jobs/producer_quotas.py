"""Releases the deliveries that were held for being over their producer's quota, as the quota makes room."""

from postroom_core.access.producers import load_producers
from postroom_core.config.cache import ConfigCache
from postroom_core.delivery.health import PRODUCERS, lock_health
from postroom_core.delivery.queues import find_producers_over_quota
from postroom_core.delivery.transitions import release_held
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime

RELEASE_SECONDS = 0.5
BATCH_SIZE = 1000


class QuotaRelease:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._producers = ConfigCache(load_producers)

    async def run(self) -> None:
        await repeat("quota_release", self.run_once, RELEASE_SECONDS, self._runtime.stopping)

    async def run_once(self) -> bool:
        """Returns True if there may be more to release."""
        async with self._runtime.database.autocommit() as connection:
            names = await find_producers_over_quota(connection)
        counts = [await self._release(name) for name in names]
        return BATCH_SIZE in counts

    async def _release(self, name: str) -> int:
        async with self._runtime.database.transaction() as connection:
            quota = (await self._producers.current(connection)).quota_of(name)
            # Deliveries released during a pause would all be sent at once when the pause ends.
            if (await lock_health(connection, PRODUCERS, name)).paused:
                return 0
            left = await quota.left(connection) if quota else {}
            room = min([BATCH_SIZE, *left.values()])
            released = await release_held(connection, name, room) if room else 0
            if quota:
                await quota.charge(connection, released)
            return released
