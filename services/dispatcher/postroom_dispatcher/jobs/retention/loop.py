"""Runs retention in the background, on any number of replicas."""

import asyncio
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import partial

from prometheus_client import Counter
from sqlalchemy import text

from postroom_core.attachments.store import AttachmentStore
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import repeat, wait_for_event
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.batches import Batch, RetentionStep
from postroom_core.storage.settings import RetentionSettings
from postroom_dispatcher.jobs.retention.jobs import retention_jobs

# A message may hold 10 MB, and deleting that many must end well inside a statement's time limit.
BATCH_SIZE = 200

DELETED = Counter("postroom_retention_deleted", "What retention has deleted", ["duty"])
FAILURES = Counter("postroom_retention_failures", "Batches of retention that failed", ["duty"])

# Held by the transaction, so it works through PgBouncer and ends with a crash.
_TAKE_TURN = text("SELECT pg_try_advisory_xact_lock(:lock)")


class Retention:
    def __init__(self, runtime: Runtime, batch_size: int = BATCH_SIZE) -> None:
        self._runtime = runtime
        self._settings = runtime.settings(RetentionSettings)
        self._batch_size = batch_size
        self._attachments = AttachmentStore(runtime)
        self._one_at_a_time = asyncio.Lock()
        self._duties: dict[str, Callable[[], Awaitable[RetentionStep]]] = {
            name: partial(self._run_batch, name, batch)
            for name, batch in retention_jobs(self._settings, self._attachments)
        }
        self._duties["bucket_objects"] = self._sweep_bucket
        for name in self._duties:
            FAILURES.labels(name)

    async def run(self) -> None:
        """Until the process stops. Duties take turns, so a long backlog in one delays no other."""
        every, stopping = self._settings.retention_every_seconds, self._runtime.stopping
        try:
            await asyncio.gather(*(repeat(name, partial(self._pass, name), every, stopping) for name in self._duties))
        finally:
            await self.close()

    async def run_once(self) -> dict[str, int]:
        """One pass of each duty. Says how much those deleted that found anything."""
        return {name: deleted for name in self._duties if (deleted := await self._drain(name))}

    async def close(self) -> None:
        await self._attachments.close()

    async def _pass(self, name: str) -> None:
        try:
            if deleted := await self._drain(name):
                log.info("retention_deleted", duty=name, count=deleted)
        except Exception as error:
            FAILURES.labels(name).inc()
            log.warning("retention_failed", duty=name, **describe_error(error))

    async def _drain(self, name: str) -> int:
        total, more, stopping = 0, True, self._runtime.stopping
        while more:
            async with self._one_at_a_time:
                if stopping.is_set():
                    break
                started = time.monotonic()
                deleted, more = await self._duties[name]()
                total += deleted
                DELETED.labels(name).inc(deleted)
                if more:
                    # Resting as long as it worked leaves the disk to mail, the more so the busier it is.
                    await wait_for_event(stopping, time.monotonic() - started)
        return total

    async def _run_batch(self, name: str, batch: Batch) -> RetentionStep:
        """A replica that finds another at this duty leaves the rest of the pass to it."""
        async with self._runtime.database.transaction() as connection:
            if not await connection.scalar(_TAKE_TURN, {"lock": zlib.crc32(f"postroom retention {name}".encode())}):
                return RetentionStep(0, more=False)
            return await batch(connection, self._batch_size)

    async def _sweep_bucket(self) -> RetentionStep:
        deleted = await self._attachments.sweep()
        return RetentionStep(deleted, more=deleted > 0)
