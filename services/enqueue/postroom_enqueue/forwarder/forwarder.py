"""Forwards the rows of one routing key, a claim at a time. Each key has its own loop, so bulk never delays urgent."""

import asyncio
from contextlib import suppress

from prometheus_client import Counter
from pydantic import TypeAdapter

from postroom.results import Reason, Result, ResultStatus
from postroom.wire.encoding import array_json
from postroom.wire.publisher import BrokerError, TooLargeError
from postroom_core.runtime.database import Database
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import AFTER_FAILURE_SECONDS, wait_for_event
from postroom_enqueue.forwarder.batches import Batch, prepare
from postroom_enqueue.forwarder.requester import RetryingRequester
from postroom_enqueue.forwarder.table import Refused, claim, release, settle

# No commit tells of a claim that has run out, and PgBouncer passes no notices on.
POLL_SECONDS = 1.0

FORWARDED = Counter("postroom_outbox_commands", "Commands from the outbox, by result", ["status"])

_RESULTS = TypeAdapter(list[Result])
_OVER_BROKER_LIMIT = Reason(code="too_large", field=None, message="the command is over RabbitMQ's max_message_size")


class Forwarder:
    def __init__(self, database: Database, asker: RetryingRequester, routing_key: str) -> None:
        self._database = database
        self._asker = asker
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
        """How many rows were answered. No transaction stays open in the producer's database while it waits."""
        async with self._database.autocommit() as connection:
            rows = await claim(connection, self._routing_key)
        if not rows:
            return 0
        batches, refusals = prepare(rows)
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
            await settle(connection, rows, refusals)
        if refusals:
            codes = sorted({reason.code for refusal in refusals for reason in refusal.reasons})
            log.warning("outbox_commands_refused", count=len(refusals), codes=codes)
        return len(rows)

    async def _send(self, batch: Batch) -> list[Refused]:
        try:
            results = _RESULTS.validate_json(await self._asker.ask(self._routing_key, array_json(batch)))
        except TooLargeError:
            if middle := len(batch) // 2:
                return await self._send(batch[:middle]) + await self._send(batch[middle:])
            results = [Result(status=ResultStatus.REFUSED, reasons=[_OVER_BROKER_LIMIT])]
        for result in results:
            FORWARDED.labels(result.status).inc()
        return [
            entry.refused(result.reasons)
            for (entry, _), result in zip(batch, results, strict=True)
            if result.status is ResultStatus.REFUSED
        ]
