"""Adjusts how much a consumer holds. RabbitMQ's prefetch counts messages, however large or slow they are."""

import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from aio_pika.abc import AbstractIncomingMessage, AbstractQueue
from aiormq.abc import AbstractChannel

from postroom_core.runtime.byte_limit import SMALL_INPUT_BYTES, ByteLimit

MAX_EXTRA_CONSUMERS = 10
LARGE_ROOM = 8 * 1024 * 1024
# RabbitMQ closes a channel that leaves a message unanswered for 30 minutes.
MAX_DEFERRAL_SECONDS = 600


class _Deferred(NamedTuple):
    channel: AbstractChannel
    tag: int
    producer: str | None
    size: int
    since: float


class InFlightByteLimit:
    """Drops a message that does not fit from memory without acknowledging it, and requeues it when there is room."""

    def __init__(self) -> None:
        self._limit = ByteLimit(LARGE_ROOM)
        self._deferred: list[_Deferred] = []

    @property
    def deferred_count(self) -> int:
        return len(self._deferred)

    def admit(self, message: AbstractIncomingMessage) -> bool:
        """Returns whether the message fits. If it does, call `release` after handling it."""
        producer, size = message.user_id, len(message.body)
        if self._limit.try_take(producer, size):
            return True
        self._deferred.append(_Deferred(message.channel, message.delivery_tag or 0, producer, size, time.monotonic()))
        return False

    async def release(self, message: AbstractIncomingMessage) -> None:
        """Call this before the acknowledgement, so that the broker sends deferred messages ahead of new ones."""
        if (size := len(message.body)) > SMALL_INPUT_BYTES:
            self._limit.release(message.user_id, size)
            # The producer that has just had its turn goes last.
            self._deferred.sort(key=lambda one: one.producer == message.user_id)
            await self.requeue_deferred()

    async def requeue_deferred(self) -> None:
        """Call this regularly too, because no release follows if a requeued message goes to another replica."""
        fitting, overdue, staying = [], [], []
        long_ago = time.monotonic() - MAX_DEFERRAL_SECONDS
        for one in self._deferred:
            if self._limit.try_take(one.producer, one.size):
                fitting.append(one)
            elif one.since < long_ago:
                overdue.append(one)
            else:
                staying.append(one)
        self._deferred = staying
        # The room was taken only to count how many fit together. Each takes it again when it arrives.
        for one in fitting:
            self._limit.release(one.producer, one.size)
        for one in fitting + overdue:
            await one.channel.basic_nack(one.tag)


class ExtraConsumers:
    """Lets other messages pass slow ones that fill the prefetch.

    A quorum queue fixes a consumer's prefetch when it subscribes, so the only way to raise it is to add consumers. One
    large prefetch would make the broker load that many messages at once, whatever their size.
    """

    def __init__(
        self, queue: AbstractQueue, handle: Callable[[AbstractIncomingMessage], Awaitable[None]], prefetch: int
    ) -> None:
        self._queue = queue
        self._handle = handle
        self._prefetch = prefetch
        self._tags: list[str] = []

    async def make_room_beside(self, slow_messages: int) -> None:
        """Keeps half a prefetch free. A cancelled consumer's messages stay here until they are acknowledged."""
        wanted = min((slow_messages + self._prefetch // 2) // self._prefetch, MAX_EXTRA_CONSUMERS)
        if len(self._tags) < wanted:
            self._tags.append(await self._queue.consume(self._handle))
        while len(self._tags) > wanted:
            await self._queue.cancel(self._tags.pop())
