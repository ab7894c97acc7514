"""Limits the bytes of input that a process holds at once. Large input waits for room, and small input never does."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from postroom.errors import PostroomError

# Input up to this size is not counted. A limit on the number of items, such as a prefetch, is enough for it.
SMALL_INPUT_BYTES = 32 * 1024
# Arrays and long bodies have room of their own, so that they do not wait behind attachments.
MEDIUM_INPUT_BYTES = 1024 * 1024
MEDIUM_ROOM = 4 * 1024 * 1024


class NoRoomError(PostroomError):
    """A request has waited too long for room. It may be made again."""


class ByteLimit:
    """Each owner, such as a producer, may hold half of the room, or one item. An oversized item is held alone."""

    def __init__(self, large_room: int) -> None:
        self._rooms = {False: MEDIUM_ROOM, True: large_room}
        self._held: dict[bool, Counter[Hashable]] = {False: Counter(), True: Counter()}
        self._waiting: list[tuple[Hashable, int, asyncio.Future[None]]] = []

    def try_take(self, owner: Hashable, size: int) -> bool:
        """Takes room if there is enough. If it returns True, call `release` later."""
        if size <= SMALL_INPUT_BYTES:
            return True
        held, room = self._held[size > MEDIUM_INPUT_BYTES], self._rooms[size > MEDIUM_INPUT_BYTES]
        if (held and held.total() + size > room) or (held[owner] and held[owner] + size > room // 2):
            return False
        held[owner] += size
        return True

    def release(self, owner: Hashable, size: int) -> None:
        if size <= SMALL_INPUT_BYTES:
            return
        held = self._held[size > MEDIUM_INPUT_BYTES]
        held[owner] -= size
        if not held[owner]:
            del held[owner]
        # The owner that has just had its turn goes last.
        self._waiting.sort(key=lambda waiter: waiter[0] == owner)
        self._admit()

    def keeps_anybody_out(self) -> bool:
        """Whether an owner that holds no room is waiting for some."""
        return any(not self._held[size > MEDIUM_INPUT_BYTES][owner] for owner, size, _ in self._waiting)

    @asynccontextmanager
    async def hold(self, owner: Hashable, size: int) -> AsyncIterator[None]:
        """Waits for room, and holds it until the block ends."""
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
            large = size > MEDIUM_INPUT_BYTES
            if (size <= SMALL_INPUT_BYTES or large not in reserved) and self.try_take(owner, size):
                admitted.set_result(None)
                continue
            self._waiting.append((owner, size, admitted))
            if not self._held[large][owner]:
                # Only a lack of room stops this item, so later and smaller items must not keep taking that room.
                reserved.add(large)
