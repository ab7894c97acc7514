"""Carries commands over RabbitMQ."""

import asyncio

from postroom.client.pauses import pauses
from postroom.wire.publisher import BrokerError, RejectedError
from postroom.wire.requester import Requester


class AmqpCarrier:
    def __init__(self, url: str) -> None:
        self._requester = Requester(url)

    async def carry(self, routing_key: str, body: bytes, *, wait: bool) -> bytes | None:
        """Tries until the caller's timeout, which is safe because every command has a key. Gives the reply."""
        waits = pauses()
        while True:
            try:
                if not wait:
                    await self._requester.publish(routing_key, body)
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
        with self._requester.expecting() as expected:
            await self._requester.publish(routing_key, body, expected)
            return await expected.answer

    async def close(self) -> None:
        await self._requester.close()
