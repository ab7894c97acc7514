"""Enforces producers' quotas in the transaction that stores their commands, so they are exact across replicas."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import Reason
from postroom_core.access.producers import Producers
from postroom_core.delivery.health import PRODUCERS, lock_health
from postroom_core.delivery.model import Priority
from postroom_core.delivery.queues import count_over_quota
from postroom_core.delivery.quota import DAY

MAX_DELAYED = 100_000

DELAYED = Reason(code="quota_delayed", field=None, message="it waits until this producer's quota has room for it")
_TOO_MANY_DELAYED = Reason(
    code="quota_exceeded", field=None, message=f"{MAX_DELAYED:,} of this producer's commands wait for its quota already"
)


def over_quota(window: int) -> Reason:
    period = "24 hours" if window == DAY else "minute"
    return Reason(code="quota_exceeded", field=None, message=f"this producer has used its quota for the last {period}")


class ProducerQuota:
    """Tracks the remaining quota for one group of commands. A producer without a quota costs no query."""

    def __init__(self, producers: Producers, names: Iterable[str], *, delays: bool = False) -> None:
        # The locks are taken in the order of the names, so that two groups cannot deadlock.
        self._quotas = {name: quota for name in sorted(set(names)) if (quota := producers.quota_of(name))}
        self._left: dict[str, dict[int, int]] = {}
        self._taken: Counter[str] = Counter()
        self._delays = delays
        self._delayed: dict[str, dict[int, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._quotas)

    async def read(self, connection: AsyncConnection, *, lock: bool) -> None:
        for name, quota in self._quotas.items():
            if lock:
                await lock_health(connection, PRODUCERS, name)
            self._left[name] = await quota.left(connection)
            if self._delays:
                self._delayed[name] = await count_over_quota(connection, name, MAX_DELAYED)

    def take(self, name: str, priority: Priority) -> Reason | None:
        """Takes quota for one command, or returns why it cannot. A `DELAYED` command is still stored."""
        spent = [window for window, left in self._left.get(name, {}).items() if self._taken[name] >= left]
        # Commands that already wait go first, or a steady stream of new ones would keep them waiting for ever. Less
        # urgent ones are not counted, or a newsletter that reached MAX_DELAYED would get password resets refused.
        ahead = sum(count for level, count in self._delayed.get(name, {}).items() if level <= priority)
        if self._delays and (spent or ahead):
            if ahead >= MAX_DELAYED:
                return _TOO_MANY_DELAYED
            self._delayed[name][priority] += 1
            return DELAYED
        if spent:
            return over_quota(max(spent))
        self._taken[name] += 1
        return None

    async def charge(self, connection: AsyncConnection, stored: Iterable[str]) -> None:
        """`stored` names the producer of each command that was queued without delay."""
        counts = Counter(stored)
        for name, quota in self._quotas.items():
            await quota.charge(connection, counts[name])
