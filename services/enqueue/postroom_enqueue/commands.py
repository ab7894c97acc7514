"""Takes commands off the broker. A message is acknowledged only after its results have been committed."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from aio_pika.abc import AbstractIncomingMessage
from pydantic_core import to_json

from postroom.enums import Lane
from postroom.results import Reason, Result
from postroom.wire.publisher import BrokerError, Publisher
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.broker.topology import ROUTED_QUEUES
from postroom_core.intake.command import Command, with_receipt
from postroom_core.intake.decoder import DecodedCommand
from postroom_core.intake.intake import Intake, Received, receive, receive_paced
from postroom_core.intake.parked import ParkedLabels, park, parked_labels, report_parked
from postroom_core.runtime.addresses import one_line
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import retry_while_database_down
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.worker import WORKERS, TimeLimitError, WorkerError
from postroom_enqueue.crashes import CrashGuard
from postroom_enqueue.receipts import Receipts

# Well inside RabbitMQ's 30 minutes for an acknowledgement.
OUTAGE_PATIENCE_SECONDS = 300
LABEL_SECONDS = 30.0
# A larger message gets a receipt whatever it holds, since its commands are decoded only when their turn comes.
DECODED_AT_ONCE_BYTES = 8 * 1024
_PLAIN_ROUTING_KEY = re.compile(r"[\w .-]{1,64}")
_KILLED = {"error": "ConsumerKilled", "reason": "the process died again and again while it had this message in hand"}


@dataclass(slots=True)
class _Progress:
    """What a try that met an outage leaves for the next, so that nothing is stored or answered twice."""

    received: Received | None = None
    answers: dict[Command, Result | Exception] = field(default_factory=dict)


class CommandConsumer:
    def __init__(
        self,
        runtime: Runtime,
        intake: Intake[Any],
        lane: Lane,
        replies: Publisher,
        guard: CrashGuard,
        receipts: Receipts,
    ) -> None:
        self._runtime = runtime
        self._intake = intake
        self._lane = lane
        self._replies = replies
        self._guard = guard
        self._receipts = receipts

    async def __call__(self, message: AbstractIncomingMessage) -> None:
        take_in = partial(self._take_in, message, _Progress())
        answer = await retry_while_database_down(
            lambda: self._guard.run(message, take_in, partial(self._park, message)),
            give_up=lambda waited: waited > OUTAGE_PATIENCE_SECONDS or self._runtime.stopping.is_set(),
        )
        if message.reply_to:
            try:
                # Not mandatory: a producer that has stopped waiting is no reason to run the command again.
                await self._replies.publish(
                    "", message.reply_to, to_json(answer), mandatory=False, correlation_id=message.correlation_id
                )
            except BrokerError as error:
                log.warning("reply_failed", **describe_error(error))

    async def _take_in(self, message: AbstractIncomingMessage, progress: _Progress) -> Result | list[Result]:
        if progress.received is None:
            progress.received = await self._receive(message)
        results = await self._intake.submit(progress.received.commands, progress.answers)
        return results if progress.received.is_array else results[0]

    async def _receive(self, message: AbstractIncomingMessage) -> Received:
        received = await receive_paced(message.body, _producer(message), self._lane, _message_id(message))
        small = len(message.body) <= DECODED_AT_ONCE_BYTES
        if message.message_id or (small and all(command.key for command in received.commands)):
            return received
        return replace(received, commands=with_receipt(received.commands, await self._receipts.take(message)))

    async def _park(self, message: AbstractIncomingMessage) -> Result | list[Result]:
        """The whole message, as it came. Only a worker decodes it, since that may be what kills a process."""
        kind = self._intake.kind
        receipt = await self._receipts.take(message)
        whole = Command(
            DecodedCommand(message.body), _producer(message), self._lane, _message_id(message), receipt=receipt
        )
        labels, array_length = ParkedLabels(None, []), None
        with suppress(TimeLimitError, WorkerError):
            async with WORKERS.lease(whole.producer) as worker:
                labels, array_length = await worker.run(LABEL_SECONDS, _read_labels, message.body, kind.address_keys)
        async with self._runtime.database.transaction() as connection:
            parked_id = await park(connection, self._runtime.keyring, kind.name, whole, labels, _KILLED)
        result = report_parked(kind.name, parked_id, _KILLED)
        return result if array_length is None else [result] * array_length


class UnroutableConsumer(CommandConsumer):
    """Refuses what came with a routing key that no queue has. The broker confirmed it, so it must leave a trace."""

    async def _receive(self, message: AbstractIncomingMessage) -> Received:
        received = await receive_paced(message.body, _producer(message), self._lane, _message_id(message))
        # A producer may have put anything there, such as an address.
        plain = _PLAIN_ROUTING_KEY.fullmatch(message.routing_key or "")
        known = ", ".join(str(queue.routing_key) for queue in ROUTED_QUEUES)
        problem = f"the routing key {f'`{plain[0]}` ' if plain else ''}is none of {known}"
        for command in received.commands:
            command.decoded.add_flaw(Reason(code="unknown_routing_key", field=None, message=problem))
        return received


def _producer(message: AbstractIncomingMessage) -> str:
    return one_line(message.user_id) if message.user_id else DEFAULT_PRODUCER


def _message_id(message: AbstractIncomingMessage) -> str | None:
    return one_line(str(message.message_id)) if message.message_id else None


def _read_labels(body: bytes, address_keys: Callable[[Command], list[str]]) -> tuple[ParkedLabels, int | None]:
    """The first key and all addresses of a message, and how many commands it holds if it is an array."""
    received = receive(body, DEFAULT_PRODUCER)
    key, addresses = None, set()
    for command in received.commands:
        labels = parked_labels(command, address_keys)
        command.decoded.forget()
        key = key or labels.key
        addresses.update(labels.address_keys)
    return ParkedLabels(key, sorted(addresses)), len(received.commands) if received.is_array else None
