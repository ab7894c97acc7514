"""Bounds the bytes of input that a process holds at once, so that large input waits and small input does not."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

# Whatever bounds the number of these, such as a prefetch, bounds their bytes well enough.
SMALL_BYTES = 32 * 1024
# Arrays and long bodies have room of their own, so that they do not wait behind attachments.
MEDIUM_BYTES = 1024 * 1024
MEDIUM_ROOM = 4 * 1024 * 1024


class ByteLimit:
    """An owner, such as a producer, gets half of the room or one item. An item larger than the room is held alone."""

    def __init__(self, large_room: int) -> None:
        self._rooms = {False: MEDIUM_ROOM, True: large_room}
        self._held: dict[bool, Counter[Hashable]] = {False: Counter(), True: Counter()}
        self._waiting: list[tuple[Hashable, int, asyncio.Future[None]]] = []

    def try_take(self, owner: Hashable, size: int) -> bool:
        """Call `release` after it has returned True."""
        if size <= SMALL_BYTES:
            return True
        held, room = self._held[size > MEDIUM_BYTES], self._rooms[size > MEDIUM_BYTES]
        if (held and held.total() + size > room) or (held[owner] and held[owner] + size > room // 2):
            return False
        held[owner] += size
        return True

    def release(self, owner: Hashable, size: int) -> None:
        if size <= SMALL_BYTES:
            return
        held = self._held[size > MEDIUM_BYTES]
        held[owner] -= size
        if not held[owner]:
            del held[owner]
        # The owner that has just had its turn goes last.
        self._waiting.sort(key=lambda waiter: waiter[0] == owner)
        self._admit()

    @asynccontextmanager
    async def hold(self, owner: Hashable, size: int) -> AsyncIterator[None]:
        """Waits for room."""
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((owner, size, admitted))
        self._admit()
        try:
            await admitted
            yield
        finally:
            if admitted.cancelled():
                self._admit()
            else:
                self.release(owner, size)

    def _admit(self) -> None:
        waiting, self._waiting = self._waiting, []
        reserved: set[bool] = set()
        for owner, size, admitted in waiting:
            if admitted.cancelled():
                continue
            large = size > MEDIUM_BYTES
            if (size <= SMALL_BYTES or large not in reserved) and self.try_take(owner, size):
                admitted.set_result(None)
                continue
            self._waiting.append((owner, size, admitted))
            if not self._held[large][owner]:
                # It waits only for room, which later and smaller items must not keep taking.
                reserved.add(large)
