"""Lets a queue's other messages pass slow ones that fill its prefetch.

A quorum queue fixes a consumer's prefetch when it subscribes, so the prefetch grows by further consumers. One large
prefetch would have the broker load that many messages at once, whatever their size.
"""

from collections.abc import Awaitable, Callable

from aio_pika.abc import AbstractIncomingMessage, AbstractQueue

MAX_EXTRA_CONSUMERS = 10


class ExtraConsumers:
    def __init__(
        self, queue: AbstractQueue, handle: Callable[[AbstractIncomingMessage], Awaitable[None]], prefetch: int
    ) -> None:
        self._queue = queue
        self._handle = handle
        self._prefetch = prefetch
        self._tags: list[str] = []

    async def make_room_beside(self, slow_messages: int) -> None:
        """Keeps half a prefetch free. A cancelled consumer's messages stay in hand until they are answered."""
        wanted = min((slow_messages + self._prefetch // 2) // self._prefetch, MAX_EXTRA_CONSUMERS)
        if len(self._tags) < wanted:
            self._tags.append(await self._queue.consume(self._handle))
        while len(self._tags) > wanted:
            await self._queue.cancel(self._tags.pop())
