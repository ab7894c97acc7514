"""Carries commands over RabbitMQ."""

import asyncio
import uuid
from urllib.parse import unquote, urlsplit

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage

from postroom.broker.publisher import BrokerError, Publisher, RejectedError
from postroom.broker.topology import COMMANDS_EXCHANGE
from postroom.client.pauses import pauses

# RabbitMQ's direct reply-to: no queue is declared, so a producer needs no right to configure anything.
_REPLY_QUEUE = "amq.rabbitmq.reply-to"


class AmqpCarrier:
    def __init__(self, url: str) -> None:
        self._publisher = Publisher(url, self._listen_for_replies)
        self._user = unquote(urlsplit(url).username or "guest")
        self._waiting: dict[str, asyncio.Future[bytes | None]] = {}

    async def carry(self, routing_key: str, body: bytes, *, wait: bool) -> bytes | None:
        """Tries until the caller's timeout, which is safe because every command has a key. Gives the reply."""
        waits = pauses()
        while True:
            try:
                if not wait:
                    await self._publisher.publish(COMMANDS_EXCHANGE, routing_key, body, user_id=self._user)
                    return None
                if reply := await self._ask(routing_key, body):
                    return reply
            except RejectedError:
                raise
            except BrokerError:
                pass
            await asyncio.sleep(next(waits))

    def silence(self, *, wait: bool) -> str:
        return "RabbitMQ or Postroom did not answer" if wait else "RabbitMQ did not confirm"

    async def _ask(self, routing_key: str, body: bytes) -> bytes | None:
        correlation_id = uuid.uuid4().hex
        reply = self._waiting[correlation_id] = asyncio.Future[bytes | None]()
        try:
            await self._publisher.publish(
                COMMANDS_EXCHANGE,
                routing_key,
                body,
                user_id=self._user,
                reply_to=_REPLY_QUEUE,
                correlation_id=correlation_id,
            )
            return await reply
        finally:
            del self._waiting[correlation_id]

    async def _listen_for_replies(self, channel: AbstractChannel) -> None:
        await (await channel.get_queue(_REPLY_QUEUE, ensure=False)).consume(self._deliver, no_ack=True)
        channel.close_callbacks.add(self._give_up_on_replies)

    async def _deliver(self, message: AbstractIncomingMessage) -> None:
        reply = self._waiting.get(message.correlation_id or "")
        if reply and not reply.done():
            reply.set_result(message.body)

    def _give_up_on_replies(self, *_: object) -> None:
        """A reply can reach only the channel that asked for it."""
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_result(None)

    async def close(self) -> None:
        await self._publisher.close()
