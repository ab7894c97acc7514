"""Lets deliveries that are over their producer's quota go, as the quota makes room for them."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.producers import Producers, load_producers
from postroom_core.config.changes import Snapshot
from postroom_core.delivery.health import PRODUCERS, lock_health
from postroom_core.delivery.transitions import hold_for_quota, release_held
from postroom_core.delivery.waiting import find_producers_over_quota
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime

RELEASE_SECONDS = 0.5
BATCH = 1000

_REACHED_NOBODY_YET = text("SELECT id FROM notification WHERE id = ANY (:ids) AND reached = 0")


class QuotaRelease:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._producers = Snapshot(load_producers)

    async def run(self) -> None:
        await repeat("quota_release", self.run_once, RELEASE_SECONDS, self._runtime.stopping)

    async def run_once(self) -> bool:
        """True when there may be more to do."""
        async with self._runtime.database.autocommit() as connection:
            names = await find_producers_over_quota(connection)
        return BATCH in [await self._release(name) for name in names]

    async def _release(self, name: str) -> int:
        async with self._runtime.database.transaction() as connection:
            quota = (await self._producers.current(connection)).quota_of(name)
            # What was released during a pause would all go at once when the pause ends.
            if (await lock_health(connection, PRODUCERS, name)).paused:
                return 0
            room = min([BATCH, *(await quota.left(connection) if quota else {}).values()])
            released = await release_held(connection, name, room) if room else 0
            if quota:
                await quota.charge(connection, released)
            return released


class NotificationMail(NamedTuple):
    id: int
    notification_id: int
    producer: str


async def hold_notification_mail(
    connection: AsyncConnection, producers: Producers, mail: Sequence[NotificationMail]
) -> None:
    """Makes a fan-out's mail count against its producer's quota. Call it once, with all mail of the transaction.

    The notification itself was counted at intake, which covers its first mail. The rest is charged by `QuotaRelease`,
    since intake locks a quota before it locks users, and a fan-out has locked its users already.
    """
    limited = [one for one in mail if producers.quota_of(one.producer)]
    if not limited:
        return
    first = {one.notification_id: one.id for one in reversed(limited)}
    paid = {first[id] for id in await connection.scalars(_REACHED_NOBODY_YET, {"ids": list(first)})}
    await hold_for_quota(connection, [one.id for one in limited if one.id not in paid])
