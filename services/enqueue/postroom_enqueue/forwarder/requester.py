"""Publishes commands and waits for their results, for however long Postroom is away.

Silence has two causes. If Postroom is down or busy, the commands are still queued and another copy would only pile
up. If the broker lost them, or their answer, they must go again. An empty array tells the two apart: it queues behind
the commands, so once it has been answered and they have not, they are repeated.
"""

import asyncio

from postroom.commands import EMAIL_SEND
from postroom.wire.publisher import BrokerError
from postroom.wire.requester import Requester

FIRST_PATIENCE_SECONDS = 1.0
LONGEST_PATIENCE_SECONDS = 30.0

_PROBE = b"[]"


class RetryingRequester(Requester):
    async def connect(self) -> None:
        """Raises unless commands can be published."""
        await self.publish(EMAIL_SEND, _PROBE)

    async def ask(self, routing_key: str, body: bytes) -> bytes:
        patience = FIRST_PATIENCE_SECONDS
        with self.expecting() as commands:
            while not commands.answer.done():
                await self.publish(routing_key, body, commands)
                with self.expecting() as probe:
                    while not (await asyncio.wait([commands.answer], timeout=patience))[0]:
                        patience = min(patience * 1.5, LONGEST_PATIENCE_SECONDS)
                        if probe.answer.done():
                            break
                        await self.publish(routing_key, _PROBE, probe)
        if (answer := commands.answer.result()) is None:
            raise BrokerError("the connection to RabbitMQ was lost before Postroom answered")
        return answer
