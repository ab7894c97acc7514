"""Publishes commands and waits for their results, however long Postroom is down.

A missing reply has two possible causes. If Postroom is down or busy, the commands are still queued, and another copy
would only pile up. If the broker lost them or their reply, they must be sent again. An empty array tells the two apart,
because it queues behind the commands: if it is answered and they are not, they are sent again.
"""

import asyncio

from postroom.commands import EMAIL_SEND
from postroom.wire.publisher import BrokerError
from postroom.wire.requester import Requester

FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 30.0

_PROBE = b"[]"


class RetryingRequester(Requester):
    async def connect(self) -> None:
        """Raises unless commands can be published."""
        await self.publish(EMAIL_SEND, _PROBE)

    async def ask(self, routing_key: str, body: bytes) -> bytes:
        wait = FIRST_WAIT_SECONDS
        with self.expecting() as commands:
            while not commands.answer.done():
                await self.publish(routing_key, body, commands)
                with self.expecting() as probe:
                    while not (await asyncio.wait([commands.answer], timeout=wait))[0]:
                        wait = min(wait * 1.5, LONGEST_WAIT_SECONDS)
                        if probe.answer.done():
                            break
                        await self.publish(routing_key, _PROBE, probe)
        if (answer := commands.answer.result()) is None:
            raise BrokerError("the connection to RabbitMQ was lost before Postroom answered")
        return answer
