"""Parcels that are prepared before their turn. Loading many at once costs a fraction of loading few."""

import time
from collections.abc import Mapping
from typing import Generic

from postroom.delivery.channel import Parcel
from postroom.delivery.routing import Accounts

# The longest by which a busy scheduler can be behind on a pause or a new suppression. A cancel is caught by the claim.
FRESH_SECONDS = 0.2
# What grows stale is loaded twice, so a lot is sized to end well before that.
PLANNED_SECONDS = 0.14
FEWEST = 10
MOST = 200


class Lookahead(Generic[Parcel]):
    def __init__(self) -> None:
        self._parcels: dict[tuple[int, int], Parcel] = {}
        self._accounts: Accounts | None = None
        self._read_at = 0.0
        self._setbacks = 0
        self._taken = 0

    def __len__(self) -> int:
        return len(self._parcels)

    @property
    def reach(self) -> int:
        """How many to prepare next: as many as the last lot's pace would use up while they are fresh."""
        per_second = self._taken / (time.monotonic() - self._read_at)
        return min(max(int(per_second * PLANNED_SECONDS), FEWEST), MOST)

    def fill(self, accounts: Accounts, parcels: dict[tuple[int, int], Parcel], read_at: float, setbacks: int) -> None:
        """`parcels` is by id and attempt number."""
        self._accounts, self._parcels, self._read_at = accounts, parcels, read_at
        self._setbacks, self._taken = setbacks, 0

    def accounts(self, setbacks: int) -> Accounts | None:
        """None, and the parcels are dropped, once they are old or any attempt has failed since."""
        if not self._parcels or setbacks != self._setbacks or time.monotonic() > self._read_at + FRESH_SECONDS:
            self._accounts, self._parcels = None, {}
        return self._accounts

    def take(self, attempts: Mapping[int, int]) -> dict[int, Parcel]:
        taken = {pair[0]: self._parcels.pop(pair) for pair in attempts.items() if pair in self._parcels}
        self._taken += len(taken)
        return taken
