"""Parcels that are prepared before their turn. Loading many at once costs a fraction of loading few."""

import time
from collections.abc import Mapping
from typing import Generic

from postroom_core.delivery.channel import PreparedDelivery
from postroom_core.delivery.routing import AccountStates

# The longest by which a busy scheduler can be behind on a pause or a new suppression. A cancel is caught by the claim.
FRESH_SECONDS = 0.2
# What grows stale is loaded twice, so a lot is sized to end well before that.
PLANNED_SECONDS = 0.14
FEWEST = 10
MOST = 200


class Lookahead(Generic[PreparedDelivery]):
    def __init__(self) -> None:
        self._parcels: dict[tuple[int, int], PreparedDelivery] = {}
        self._accounts: AccountStates | None = None
        self._read_at = 0.0
        self._failure_count = 0
        self._taken = 0

    def __len__(self) -> int:
        return len(self._parcels)

    @property
    def reach(self) -> int:
        """How many to prepare next: as many as the last lot's pace would use up while they are fresh."""
        per_second = self._taken / (time.monotonic() - self._read_at)
        return min(max(int(per_second * PLANNED_SECONDS), FEWEST), MOST)

    def fill(
        self,
        accounts: AccountStates,
        parcels: dict[tuple[int, int], PreparedDelivery],
        read_at: float,
        failure_count: int,
    ) -> None:
        """`parcels` is by id and attempt number."""
        self._accounts, self._parcels, self._read_at = accounts, parcels, read_at
        self._failure_count, self._taken = failure_count, 0

    def accounts(self, failure_count: int) -> AccountStates | None:
        """None, and the parcels are dropped, once they are old or any attempt has failed since."""
        if (
            not self._parcels
            or failure_count != self._failure_count
            or time.monotonic() > self._read_at + FRESH_SECONDS
        ):
            self._accounts, self._parcels = None, {}
        return self._accounts

    def take(self, attempts: Mapping[int, int]) -> dict[int, PreparedDelivery]:
        taken = {pair[0]: self._parcels.pop(pair) for pair in attempts.items() if pair in self._parcels}
        self._taken += len(taken)
        return taken
