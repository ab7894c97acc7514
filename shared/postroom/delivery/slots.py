"""One destination's connections in this process, shared between the lanes."""

import asyncio
import time

from postroom.choices import Lane

RESERVED_SHARE = 0.1
# A lane that got less than it asked for counts as waiting until it asks again, or for this long.
WAITING_SECONDS = 1.0


class Slots:
    """Bulk never takes the last tenth, so urgent mail finds a free one. When both wait, bulk keeps a tenth."""

    def __init__(self) -> None:
        self._busy = dict.fromkeys(Lane, 0)
        self._waiting: dict[Lane, list[asyncio.Event]] = {lane: [] for lane in Lane}
        self._short_until = dict.fromkeys(Lane, 0.0)

    def take(self, lane: Lane, wanted: int, size: int, wake: asyncio.Event) -> int:
        """How many were free. If that is none, `wake` is set at the next release."""
        now = time.monotonic()
        reserve = max(int(size * RESERVED_SHARE), 1)
        if lane is Lane.URGENT:
            share = size - reserve if self._short_until[Lane.BULK] > now else size
        else:
            share = reserve if self._short_until[Lane.URGENT] > now else size - reserve
        taken = max(min(wanted, max(share, 1) - self._busy[lane], size - sum(self._busy.values())), 0)
        self._busy[lane] += taken
        self._short_until[lane] = now + WAITING_SECONDS if taken < wanted else 0
        if not taken and wake not in self._waiting[lane]:
            self._waiting[lane].append(wake)
        return taken

    def release(self, lane: Lane, count: int = 1) -> None:
        if not count:
            return
        self._busy[lane] -= count
        for waiting in self._waiting.values():
            for wake in waiting:
                wake.set()
            waiting.clear()
