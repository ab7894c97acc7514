"""Takes commands off the broker. A message is acknowledged only after its results have been committed."""

import asyncio
from contextlib import nullcontext
from typing import Any

from aio_pika.abc import AbstractIncomingMessage
from pydantic_core import to_json

from postroom.broker.publisher import BrokerError, Publisher
from postroom.choices import Lane
from postroom.email.headers import one_line
from postroom.intake.command import DEFAULT_PRODUCER
from postroom.intake.intake import Intake, receive
from postroom.logs import describe, log
from postroom.service.loops import outlast_outage
from postroom.service.runtime import Runtime

# Well inside RabbitMQ's 30 minutes for an acknowledgement.
OUTAGE_PATIENCE_SECONDS = 300
# Decoded, an array takes ten times its size, so large ones wait their turn as bytes. A few keep intake busy.
LARGE_BYTES = 32 * 1024
LARGE_AT_ONCE = 3


class CommandHandler:
    def __init__(self, runtime: Runtime, intake: Intake[Any], lane: Lane, replies: Publisher) -> None:
        self._stopping = runtime.stopping
        self._intake = intake
        self._lane = lane
        self._replies = replies
        self._large = asyncio.Semaphore(LARGE_AT_ONCE)

    async def __call__(self, message: AbstractIncomingMessage) -> None:
        async with self._large if len(message.body) > LARGE_BYTES else nullcontext():
            await self._take_in(message)

    async def _take_in(self, message: AbstractIncomingMessage) -> None:
        producer = one_line(message.user_id) if message.user_id else DEFAULT_PRODUCER
        message_id = one_line(str(message.message_id)) if message.message_id else None
        received = receive(message.body, producer, self._lane, message_id)
        results = await outlast_outage(
            lambda: self._intake.submit(received.commands),
            give_up=lambda waited: waited > OUTAGE_PATIENCE_SECONDS or self._stopping.is_set(),
        )
        if message.reply_to:
            answer = to_json(results if received.is_array else results[0])
            try:
                # Not mandatory: a producer that has stopped waiting is no reason to run the command again.
                await self._replies.publish(
                    "", message.reply_to, answer, mandatory=False, correlation_id=message.correlation_id
                )
            except BrokerError as error:
                log.warning("reply_failed", **describe(error))
