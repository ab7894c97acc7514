"""Bounds the bytes of one queue's messages in memory. RabbitMQ's prefetch counts messages, whatever their size."""

import time
from typing import NamedTuple

from aio_pika.abc import AbstractIncomingMessage
from aiormq.abc import AbstractChannel

from postroom_core.runtime.byte_limit import SMALL_BYTES, ByteLimit

LARGE_ROOM = 8 * 1024 * 1024
# RabbitMQ closes a channel that leaves a message unanswered for 30 minutes.
LONGEST_PUT_OFF_SECONDS = 600


class _PutOff(NamedTuple):
    channel: AbstractChannel
    tag: int
    producer: str | None
    size: int
    since: float


class InFlightByteLimit:
    """A message that does not fit is dropped from memory, unacknowledged, and asked for again when there is room."""

    def __init__(self) -> None:
        self._limit = ByteLimit(LARGE_ROOM)
        self._put_off: list[_PutOff] = []

    @property
    def put_off_count(self) -> int:
        return len(self._put_off)

    def admit(self, message: AbstractIncomingMessage) -> bool:
        """Call `release` after one that was admitted."""
        producer, size = message.user_id, len(message.body)
        if self._limit.try_take(producer, size):
            return True
        self._put_off.append(_PutOff(message.channel, message.delivery_tag or 0, producer, size, time.monotonic()))
        return False

    async def release(self, message: AbstractIncomingMessage) -> None:
        """Before the acknowledgement, so that the broker sends the older messages ahead of the next new one."""
        if (size := len(message.body)) > SMALL_BYTES:
            self._limit.release(message.user_id, size)
            # The producer that has just had its turn goes last.
            self._put_off.sort(key=lambda one: one.producer == message.user_id)
            await self.ask_again()

    async def ask_again(self) -> None:
        """Call it now and then too: what was asked for may have gone to another replica, and no release follows."""
        fitting, overdue, staying = [], [], []
        long_ago = time.monotonic() - LONGEST_PUT_OFF_SECONDS
        for one in self._put_off:
            if self._limit.try_take(one.producer, one.size):
                fitting.append(one)
            elif one.since < long_ago:
                overdue.append(one)
            else:
                staying.append(one)
        self._put_off = staying
        # The room was taken only to count how many fit together. They take it for good when they arrive.
        for one in fitting:
            self._limit.release(one.producer, one.size)
        for one in fitting + overdue:
            await one.channel.basic_nack(one.tag)
