"""Runs the retention jobs that the tables declare, on any number of replicas. Logs and metrics call a job a duty."""

import asyncio
import time
import zlib
from collections.abc import Awaitable, Callable
from functools import partial

from prometheus_client import Counter
from sqlalchemy import text

from postroom_core.admin.erasure.tenant import UnfinishedDeletions
from postroom_core.attachments.store import AttachmentStore
from postroom_core.attachments.uploads import delete_expired_uploads
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import repeat, wait_for_event
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.retention import Batch, BatchResult, ForPeriod, RetentionSettings
from postroom_core.storage.rules import SpecialJob
from postroom_core.storage.tables import declared
from postroom_dispatcher.jobs.retention.notifications import notification_jobs

# A message may hold 25 MB, and a batch of those must be deleted well within a statement's time limit.
BATCH_SIZE = 200
# Somebody is waiting for a tenant's deletion, and its mail may not all have been stopped yet.
DELETED_TENANTS_EVERY_SECONDS = 5
_DELETED_TENANTS = "deleted_tenants"

DELETED = Counter("postroom_retention_deleted", "Rows and objects that retention has deleted", ["duty"])
FAILURES = Counter("postroom_retention_failures", "Batches of retention that failed", ["duty"])

# The lock belongs to the transaction, so it works through PgBouncer and is released by a crash.
_TRY_LOCK = text("SELECT pg_try_advisory_xact_lock(:lock)")


class Retention:
    def __init__(self, runtime: Runtime, batch_size: int = BATCH_SIZE) -> None:
        self._runtime = runtime
        self._settings = runtime.settings(RetentionSettings)
        self._batch_size = batch_size
        self._attachments = AttachmentStore(runtime)
        self._one_at_a_time = asyncio.Lock()
        self._jobs: dict[str, Callable[[], Awaitable[BatchResult]]] = {}
        for table, rule in declared(ForPeriod):
            if (keep := rule.keep(self._settings)) is not None:
                self._jobs[rule.job] = partial(self._run_batch, rule.job, rule.batch(table, keep))
        batches = {**notification_jobs(), "uploads": delete_expired_uploads}
        special = {name: partial(self._run_batch, name, batch) for name, batch in batches.items()}
        special["bucket_objects"] = partial(self._sweep_bucket)
        special[_DELETED_TENANTS] = partial(UnfinishedDeletions(runtime, batch_size))
        self._jobs |= {rule.job: special[rule.job] for _, rule in declared(SpecialJob)}
        for name in self._jobs:
            FAILURES.labels(name)

    async def run(self) -> None:
        """Runs until the process stops. Jobs take turns by the batch, so a long backlog in one holds up no other."""
        every, stopping = dict.fromkeys(self._jobs, self._settings.retention_every_seconds), self._runtime.stopping
        every[_DELETED_TENANTS] = min(every[_DELETED_TENANTS], DELETED_TENANTS_EVERY_SECONDS)
        try:
            await asyncio.gather(
                *(repeat(name, partial(self._run_pass, name), every[name], stopping) for name in self._jobs)
            )
        finally:
            await self.close()

    async def run_once(self) -> dict[str, int]:
        """Makes one pass of each job, and returns the counts of those that deleted anything."""
        return {name: deleted for name in self._jobs if (deleted := await self._delete_all_due(name))}

    async def close(self) -> None:
        await self._attachments.close()

    async def _run_pass(self, name: str) -> None:
        try:
            if deleted := await self._delete_all_due(name):
                log.info("retention_deleted", duty=name, count=deleted)
        except Exception as error:
            FAILURES.labels(name).inc()
            log.warning("retention_failed", duty=name, **describe_error(error))

    async def _delete_all_due(self, name: str) -> int:
        total, more, stopping = 0, True, self._runtime.stopping
        while more:
            async with self._one_at_a_time:
                if stopping.is_set():
                    break
                started = time.monotonic()
                deleted, more = await self._jobs[name]()
                total += deleted
                DELETED.labels(name).inc(deleted)
                if more:
                    # The pause frees the disk for mail. It equals the batch's time, so it grows when the disk is busy.
                    await wait_for_event(stopping, time.monotonic() - started)
        return total

    async def _run_batch(self, name: str, batch: Batch) -> BatchResult:
        """If another replica is running this job, this one leaves the rest of the pass to it."""
        async with self._runtime.database.transaction() as connection:
            if not await connection.scalar(_TRY_LOCK, {"lock": zlib.crc32(f"postroom retention {name}".encode())}):
                return BatchResult(0, more=False)
            return await batch(connection, self._batch_size)

    async def _sweep_bucket(self) -> BatchResult:
        deleted = await self._attachments.sweep()
        return BatchResult(deleted, more=deleted > 0)
