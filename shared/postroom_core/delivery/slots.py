"""One account's connections in this process, and the memory that its sends take."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from postroom_core.delivery.priority import Priority

RESERVED_SHARE = 0.1
# The connections alone bound deliveries up to this size, so they never wait for large ones.
SMALL_BYTES = 128 * 1024
# For each priority. A send holds its delivery about three times: as stored, encoded, and on its way out.
LARGE_BYTES = 20 * 1024 * 1024

# A send that has run this long is stalled, and no longer counts against deliveries of that priority. Ending it
# would send a second copy, and waiting for it can take ten minutes.
STALLED_SECONDS = {Priority.FRONT: 3, Priority.SECURITY: 3, Priority.URGENT: 10}
# How many times `max_connections` may be open, stalled ones included.
OVERDRAFT = {Priority.FRONT: 3, Priority.SECURITY: 3, Priority.URGENT: 2}
# Half of the connections, and at least three, stalled for this long make the account unhealthy.
UNHEALTHY_STALL_SECONDS = 15
FEWEST_STALLS = 3


@dataclass(slots=True, eq=False)
class Slot:
    priority: int
    size: int
    waiting_since: float = field(default_factory=time.monotonic)
    """For its content to load, and then for the other side. Recording is no wait: more sends would only pile up."""
    sending: bool = False
    stall_reported: bool = False


class Slots:
    def __init__(self) -> None:
        self._taken: set[Slot] = set()
        self._busy: Counter[int] = Counter()
        self.changed = asyncio.Event()
        """Set whenever there may be more that can start."""

    def room(self, priority: Priority, connections: int, *, bulk_waits: bool = False) -> int:
        """Bulk never takes the last tenth, and the urgent lane leaves a tenth to bulk that waits."""
        free, tenth = connections - len(self._taken), int(connections * RESERVED_SHARE)
        if priority is Priority.BULK:
            return max(min(free, max(connections - max(tenth, 1), 1) - self._busy[priority]), 0)
        if priority is Priority.URGENT and bulk_waits:
            free -= max(tenth - self._busy[Priority.BULK], 0)
        if free <= 0:
            free += min(len(self._older_than(STALLED_SECONDS[priority])), (OVERDRAFT[priority] - 1) * connections)
        return max(free, 0)

    def fits(self, priority: Priority, size: int) -> bool:
        """Whether there is memory for a large delivery. One is always let through."""
        own = [slot for slot in self._taken if slot.priority == priority and slot.size > SMALL_BYTES]
        held = sum(slot.size for slot in own)
        if priority in STALLED_SECONDS:
            stalled = self._older_than(STALLED_SECONDS[priority])
            held -= min(sum(slot.size for slot in own if slot in stalled), LARGE_BYTES)
        return not held or held + size <= LARGE_BYTES

    def take(self, priority: int, size: int) -> Slot:
        self._taken.add(slot := Slot(priority, size))
        self._busy[priority] += 1
        return slot

    def release(self, slot: Slot) -> None:
        self._taken.remove(slot)
        self._busy[slot.priority] -= 1
        self.changed.set()

    def many_stalled(self, connections: int) -> list[Slot]:
        """Those that have not been reported yet, if they are enough to make the account unhealthy."""
        old = self._older_than(UNHEALTHY_STALL_SECONDS)
        stalled = [slot for slot in old if slot.sending and not slot.stall_reported]
        return stalled if len(stalled) >= max(connections / 2, FEWEST_STALLS) else []

    def _older_than(self, seconds: float) -> set[Slot]:
        then = time.monotonic() - seconds
        return {slot for slot in self._taken if slot.waiting_since < then}
