"""Publishes commands and waits for their results, for however long Postroom is away.

Silence has two causes. If Postroom is down or busy, the commands are still queued and another copy would only pile
up. If the broker lost them, or their answer, they must go again. An empty array tells the two apart: it queues behind
the commands, so once it has been answered and they have not, they are repeated.
"""

import asyncio
import uuid
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage

from postroom.broker.publisher import BrokerError, Publisher
from postroom.broker.topology import COMMANDS_EXCHANGE, EMAIL_SEND

FIRST_PATIENCE_SECONDS = 1.0
LONGEST_PATIENCE_SECONDS = 30.0

_REPLY_QUEUE = "amq.rabbitmq.reply-to"
_PROBE = b"[]"


@dataclass(slots=True)
class _Question:
    answer: asyncio.Future[bytes | None] = field(default_factory=asyncio.Future)
    """None if the channel closed: an answer can reach only the channel that asked."""
    overtaken: bool = False


class Asker:
    def __init__(self, url: str) -> None:
        self._publisher = Publisher(url, self._listen)
        self._user = unquote(urlsplit(url).username or "guest")
        self._questions: dict[str, _Question] = {}
        self._channel: AbstractChannel | None = None

    @property
    def connected(self) -> bool:
        return self._channel is not None and not self._channel.is_closed

    async def connect(self) -> None:
        """Raises unless commands can be published."""
        await self._publisher.publish(COMMANDS_EXCHANGE, EMAIL_SEND, _PROBE, user_id=self._user)

    async def ask(self, routing_key: str, body: bytes) -> bytes:
        id = uuid.uuid4().hex
        question = self._questions[id] = _Question()
        patience = FIRST_PATIENCE_SECONDS
        try:
            await self._publish(routing_key, body, id)
            while not (await asyncio.wait([question.answer], timeout=patience))[0]:
                overtaken, question.overtaken = question.overtaken, False
                if overtaken:
                    await self._publish(routing_key, body, id)
                else:
                    await self._publish(routing_key, _PROBE, f"{id} probe")
                patience = min(patience * 1.5, LONGEST_PATIENCE_SECONDS)
        finally:
            del self._questions[id]
        if (answer := question.answer.result()) is None:
            raise BrokerError("the connection to RabbitMQ was lost before Postroom answered")
        return answer

    async def _publish(self, routing_key: str, body: bytes, correlation_id: str) -> None:
        await self._publisher.publish(
            COMMANDS_EXCHANGE,
            routing_key,
            body,
            user_id=self._user,
            reply_to=_REPLY_QUEUE,
            correlation_id=correlation_id,
        )

    async def _listen(self, channel: AbstractChannel) -> None:
        await (await channel.get_queue(_REPLY_QUEUE, ensure=False)).consume(self._hear, no_ack=True)
        channel.close_callbacks.add(self._give_up)
        self._channel = channel

    async def _hear(self, message: AbstractIncomingMessage) -> None:
        id, _, probe = (message.correlation_id or "").partition(" ")
        if (question := self._questions.get(id)) is None or question.answer.done():
            return
        if probe:
            question.overtaken = True
        else:
            question.answer.set_result(message.body)

    def _give_up(self, *_: object) -> None:
        for question in self._questions.values():
            if not question.answer.done():
                question.answer.set_result(None)

    async def close(self) -> None:
        await self._publisher.close()
