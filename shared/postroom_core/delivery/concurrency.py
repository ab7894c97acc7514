"""Limits how many sends an account runs at once in this process, and how much memory they take."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from postroom_core.delivery.model import SMALL_DELIVERY_BYTES, Priority

RESERVED_SHARE = 0.1
# Each priority has this limit. A send holds about three copies of its delivery: stored, encoded and being written.
LARGE_BYTES_IN_FLIGHT = 20 * 1024 * 1024

# After this long a send is stalled, and no longer keeps deliveries of the given priority waiting. It is not cancelled,
# because a retry could send a second copy, but waiting for it can take ten minutes.
STALLED_SECONDS = {Priority.FRONT: 3, Priority.SECURITY: 3, Priority.URGENT: 10}
# Including stalled sends, this many times `max_connections` may be open.
MAX_CONNECTIONS_FACTOR = {Priority.FRONT: 3, Priority.SECURITY: 3, Priority.URGENT: 2}
# An account is unhealthy when half of its connections, and at least `MIN_STALLS`, have been stalled for this long.
UNHEALTHY_STALL_SECONDS = 15
MIN_STALLS = 3


@dataclass(slots=True, eq=False)
class Slot:
    """One send's place among the account's connections. It is held until the result has been recorded."""

    priority: int
    size: int
    waiting_since: float = field(default_factory=time.monotonic)
    """When loading or sending began. It is infinite during the commit, when more sends would only pile up."""
    sending: bool = False
    stall_reported: bool = False


class ConcurrencyLimiter:
    def __init__(self) -> None:
        self._taken: set[Slot] = set()
        self._taken_by_priority: Counter[int] = Counter()
        self.changed = asyncio.Event()
        """This is set whenever another delivery may be able to start."""

    def room(self, priority: Priority, connections: int, *, bulk_waits: bool = False) -> int:
        """Counts the free slots. Bulk never takes the last tenth, and urgent mail leaves a tenth for waiting bulk."""
        free, tenth = connections - len(self._taken), int(connections * RESERVED_SHARE)
        if priority is Priority.BULK:
            bulk_limit = max(connections - max(tenth, 1), 1)
            return max(min(free, bulk_limit - self._taken_by_priority[priority]), 0)
        if priority is Priority.URGENT and bulk_waits:
            free -= max(tenth - self._taken_by_priority[Priority.BULK], 0)
        if free <= 0:
            stalled = self._older_than(STALLED_SECONDS[priority])
            free += min(len(stalled), (MAX_CONNECTIONS_FACTOR[priority] - 1) * connections)
        return max(free, 0)

    def fits(self, priority: Priority, size: int) -> bool:
        """Whether there is memory for a large delivery. One always fits if no other is running."""
        large = [slot for slot in self._taken if slot.priority == priority and slot.size > SMALL_DELIVERY_BYTES]
        held = sum(slot.size for slot in large)
        if priority in STALLED_SECONDS:
            stalled = self._older_than(STALLED_SECONDS[priority])
            held -= min(sum(slot.size for slot in large if slot in stalled), LARGE_BYTES_IN_FLIGHT)
        return not held or held + size <= LARGE_BYTES_IN_FLIGHT

    def take(self, priority: int, size: int) -> Slot:
        self._taken.add(slot := Slot(priority, size))
        self._taken_by_priority[priority] += 1
        return slot

    def release(self, slot: Slot) -> None:
        self._taken.remove(slot)
        self._taken_by_priority[slot.priority] -= 1
        self.changed.set()

    def stalls_to_report(self, connections: int) -> list[Slot]:
        """Returns the unreported stalled sends, if there are enough to make the account unhealthy."""
        old = self._older_than(UNHEALTHY_STALL_SECONDS)
        stalled = [slot for slot in old if slot.sending and not slot.stall_reported]
        return stalled if len(stalled) >= max(connections / 2, MIN_STALLS) else []

    def _older_than(self, seconds: float) -> set[Slot]:
        cutoff = time.monotonic() - seconds
        return {slot for slot in self._taken if slot.waiting_since < cutoff}
