"""Bounds the bytes of one queue's messages in memory. RabbitMQ's prefetch counts messages, whatever their size."""

from collections import deque

from aio_pika.abc import AbstractIncomingMessage
from aiormq.abc import AbstractChannel

MOST_BYTES = 8 * 1024 * 1024
# A whole prefetch of these is little, so they never wait for large ones.
SMALL_BYTES = 32 * 1024


class Holding:
    """A message that does not fit is dropped from memory, unacknowledged, and asked for again when there is room."""

    def __init__(self) -> None:
        self._held_bytes = 0
        self._put_off: deque[tuple[AbstractChannel, int, int]] = deque()

    def admit(self, message: AbstractIncomingMessage) -> bool:
        """Call `release` after one that was admitted."""
        size = len(message.body)
        if size > SMALL_BYTES and not self._fits(size):
            self._put_off.append((message.channel, message.delivery_tag or 0, size))
            return False
        self._held_bytes += size if size > SMALL_BYTES else 0
        return True

    async def release(self, message: AbstractIncomingMessage) -> None:
        """Before the acknowledgement, so that the broker sends the older messages ahead of the next new one."""
        if (size := len(message.body)) > SMALL_BYTES:
            self._held_bytes -= size
            await self.ask_again()

    async def ask_again(self) -> None:
        """Call it now and then too: what was asked for may have gone to another replica, and no release follows."""
        returning = 0
        while self._put_off and self._fits(self._put_off[0][2], returning):
            channel, tag, size = self._put_off.popleft()
            returning += size
            await channel.basic_nack(tag)

    def _fits(self, size: int, returning: int = 0) -> bool:
        taken = self._held_bytes + returning
        return not taken or taken + size <= MOST_BYTES
