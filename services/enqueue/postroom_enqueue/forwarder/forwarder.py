"""Sends an outbox's rows as arrays of commands. Each routing key has its own loop, so bulk never delays urgent mail."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from prometheus_client import Counter
from pydantic import RootModel, TypeAdapter

from postroom.commands import EMAIL_SEND, MAX_BODY_BYTES
from postroom.results import Reason, Refusal, Result, ResultStatus
from postroom.wire.encoding import array_json, encode, in_arrays
from postroom.wire.publisher import BrokerError, TooLargeError
from postroom.wire.requester import Requester
from postroom_core.intake.decoder import DecodedCommand, decode_body
from postroom_core.runtime.database import Database
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import AFTER_FAILURE_SECONDS, wait_for_event
from postroom_enqueue.forwarder.table import BYTES_PER_CLAIM, Refused, Row, claim, record_results, release

# Nothing notifies us when a claim runs out, and PgBouncer does not pass notifications on, so we also poll.
POLL_SECONDS = 1.0
# The time to wait for a reply before checking whether it was lost.
FIRST_WAIT_SECONDS = 1.0
LONGEST_WAIT_SECONDS = 30.0

FORWARDED = Counter("postroom_outbox_commands", "Commands from the outbox, by result", ["status"])

_EMPTY_ARRAY = b"[]"
_RESULTS = TypeAdapter(list[Result])
_OVER_BROKER_LIMIT = Reason(code="too_large", field=None, message="the command is over RabbitMQ's max_message_size")
_Fields = RootModel[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class OutboxCommand:
    """One command from a row. It always gets an idempotency key, so it can safely be sent again in any array."""

    row: Row
    decoded: DecodedCommand
    position: int | None
    """The index in the row's array, or None if the row holds a single command."""

    @property
    def fallback_key(self) -> str:
        return self.row.fallback_key if self.position is None else f"{self.row.fallback_key}:{self.position}"

    def json(self) -> bytes:
        if "idempotency_key" in self.decoded.fields:
            return self.decoded.json
        return encode(_Fields(self.decoded.fields | {"idempotency_key": self.fallback_key})).json

    def refused(self, reasons: Sequence[Reason]) -> Refused:
        member = None if self.position is None else (self.fallback_key, self.decoded.json.decode(errors="replace"))
        return Refused(self.row, reasons, member)


Batch = list[tuple[OutboxCommand, bytes]]


def to_batches(rows: Sequence[Row]) -> tuple[list[Batch], list[Refused]]:
    """Refuses unreadable commands here, with intake's own decoder, because one could make a whole array unreadable."""
    commands, refusals = [], []
    for row in rows:
        try:
            if row.command is None:
                raise Refusal.because("too_large", None, f"a row may hold at most {MAX_BODY_BYTES:,} bytes")
            body = decode_body(row.command.encode())
        except Refusal as refusal:
            refusals.append(Refused(row, refusal.reasons))
            continue
        for position, decoded in enumerate(body.commands):
            command = OutboxCommand(row, decoded, position if body.is_array else None)
            if decoded.flaws:
                refusals.append(command.refused(decoded.flaws))
            else:
                commands.append((command, command.json()))
            decoded.forget()
    return list(in_arrays(commands, BYTES_PER_CLAIM)), refusals


class RetryingRequester(Requester):
    """Publishes commands and waits for their results, however long Postroom is down.

    A missing reply has two possible causes. If Postroom is down or busy, the commands are still queued, and another
    copy would only pile up. If the broker lost them or their reply, they must be sent again. An empty array tells the
    two apart, because it queues behind the commands: if it is answered and they are not, they are sent again.
    """

    async def connect(self) -> None:
        """Raises unless commands can be published."""
        await self.publish(EMAIL_SEND, _EMPTY_ARRAY)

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
                        await self.publish(routing_key, _EMPTY_ARRAY, probe)
        if (answer := commands.answer.result()) is None:
            raise BrokerError("the connection to RabbitMQ was lost before Postroom answered")
        return answer


class Forwarder:
    def __init__(self, database: Database, requester: RetryingRequester, routing_key: str) -> None:
        self._database = database
        self._requester = requester
        self._routing_key = routing_key
        self.woken = asyncio.Event()
        for status in ResultStatus:
            FORWARDED.labels(status)

    async def run(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            self.woken.clear()
            try:
                if not await self.run_once():
                    await wait_for_event(self.woken, POLL_SECONDS)
            except Exception as error:
                log.warning("loop_failed", loop="forwarder", routing_key=self._routing_key, **describe_error(error))
                await wait_for_event(stopping, AFTER_FAILURE_SECONDS)

    async def run_once(self) -> int:
        """Returns how many rows were answered. It holds no transaction in the producer's database while it waits."""
        async with self._database.autocommit() as connection:
            rows = await claim(connection, self._routing_key)
        if not rows:
            return 0
        batches, refusals = to_batches(rows)
        FORWARDED.labels(ResultStatus.REFUSED).inc(len(refusals))
        try:
            for batch in batches:
                refusals += await self._send(batch)
        except BrokerError:
            with suppress(Exception):  # The claim also runs out by itself.
                async with self._database.autocommit() as connection:
                    await release(connection, rows)
            raise
        async with self._database.autocommit() as connection:
            await record_results(connection, rows, refusals)
        if refusals:
            codes = sorted({reason.code for refusal in refusals for reason in refusal.reasons})
            log.warning("outbox_commands_refused", count=len(refusals), codes=codes)
        return len(rows)

    async def _send(self, batch: Batch) -> list[Refused]:
        try:
            results = _RESULTS.validate_json(await self._requester.ask(self._routing_key, array_json(batch)))
        except TooLargeError:
            if middle := len(batch) // 2:
                return await self._send(batch[:middle]) + await self._send(batch[middle:])
            results = [Result(status=ResultStatus.REFUSED, reasons=[_OVER_BROKER_LIMIT])]
        for result in results:
            FORWARDED.labels(result.status).inc()
        return [
            command.refused(result.reasons)
            for (command, _), result in zip(batch, results, strict=True)
            if result.status is ResultStatus.REFUSED
        ]
