"""Publishes commands as a producer, and hands Postroom's answers to whoever expects them."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage

from postroom.commands import COMMANDS_EXCHANGE
from postroom.wire.publisher import Publisher

# RabbitMQ's direct reply-to: no queue is declared, so a producer needs no right to configure anything.
_REPLY_QUEUE = "amq.rabbitmq.reply-to"


class Expected(NamedTuple):
    correlation_id: str
    answer: asyncio.Future[bytes | None]
    """None if the channel closed: an answer can reach only the channel that asked."""


class Requester:
    def __init__(self, url: str) -> None:
        self._publisher = Publisher(url, self._listen)
        self._user = unquote(urlsplit(url).username or "guest")
        self._answers: dict[str, asyncio.Future[bytes | None]] = {}
        self._channel: AbstractChannel | None = None

    @property
    def connected(self) -> bool:
        return self._channel is not None and not self._channel.is_closed

    @contextmanager
    def expecting(self) -> Iterator[Expected]:
        expected = Expected(uuid.uuid4().hex, asyncio.Future())
        self._answers[expected.correlation_id] = expected.answer
        try:
            yield expected
        finally:
            del self._answers[expected.correlation_id]

    async def publish(self, routing_key: str, body: bytes, expected: Expected | None = None) -> None:
        reply_to, correlation_id = (_REPLY_QUEUE, expected.correlation_id) if expected else (None, None)
        await self._publisher.publish(
            COMMANDS_EXCHANGE, routing_key, body, user_id=self._user, reply_to=reply_to, correlation_id=correlation_id
        )

    async def _listen(self, channel: AbstractChannel) -> None:
        await (await channel.get_queue(_REPLY_QUEUE, ensure=False)).consume(self._hear, no_ack=True)
        channel.close_callbacks.add(self._give_up)
        self._channel = channel

    async def _hear(self, message: AbstractIncomingMessage) -> None:
        answer = self._answers.get(message.correlation_id or "")
        if answer and not answer.done():
            answer.set_result(message.body)

    def _give_up(self, *_: object) -> None:
        for answer in self._answers.values():
            if not answer.done():
                answer.set_result(None)

    async def close(self) -> None:
        await self._publisher.close()
