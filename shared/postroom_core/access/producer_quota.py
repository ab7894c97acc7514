"""Holds producers to their quotas, exactly and across replicas, in the transaction that stores their commands."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import Reason
from postroom_core.access.producers import Producers
from postroom_core.delivery.health import PRODUCERS, lock_health
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.quota import DAY
from postroom_core.delivery.waiting import count_over_quota

MAX_DELAYED = 100_000

DELAYED = Reason(code="quota_delayed", field=None, message="it waits until this producer's quota has room for it")
_TOO_MANY_DELAYED = Reason(
    code="quota_exceeded", field=None, message=f"{MAX_DELAYED:,} of this producer's commands wait for its quota already"
)


def over_quota(window: int) -> Reason:
    period = "24 hours" if window == DAY else "minute"
    return Reason(code="quota_exceeded", field=None, message=f"this producer has used its quota for the last {period}")


class ProducerQuota:
    """What is left for the producers of one group of commands. It asks the database only about those with a quota."""

    def __init__(self, producers: Producers, names: Iterable[str], *, delays: bool = False) -> None:
        # In one order, so that two groups wait for each other instead of deadlocking.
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
        """Takes one, or says why there is none. With the reason `DELAYED`, the command is stored all the same."""
        spent = [window for window, left in self._left.get(name, {}).items() if self._taken[name] >= left]
        # What waits already goes first, or a steady stream of new commands would keep it waiting for ever. What is less
        # urgent does not count, or a newsletter that fills the bound would have password resets refused.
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
