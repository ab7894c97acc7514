"""Finds and parks a message that keeps killing the process that handles it.

The broker's delivery count cannot do this. It also counts nacks, lost connections and shutdowns, and it is the same for
all messages that were prefetched together. Instead, a process records each redelivered message in PostgreSQL while it
handles it, so only a crash leaves the record behind. A message with such a record is a suspect. It is handled alone, so
that no other message can be the cause of the next crash. Only small, new messages may pass a slow suspect.
"""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from aio_pika.abc import AbstractIncomingMessage
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.byte_limit import SMALL_INPUT_BYTES
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.logs import log
from postroom_core.runtime.loops import wait_for_event
from postroom_core.runtime.resources import Runtime
from postroom_enqueue.receipts import message_digest

T = TypeVar("T")

# The first crash leaves no record, and the second makes every message in progress a suspect. This counts later ones.
MAX_CRASHES_ALONE = 2
# Handling a suspect, or waiting until it is alone, can take minutes. A password reset must not wait for that.
PASS_AFTER_SECONDS = 0.5
CLEAR_SECONDS = 0.5
GROUP_LIMIT = 1000

# It returns the digests that another process has left a record of.
_RECORD = text("""
    WITH recorded AS (
        INSERT INTO command_attempt (digest, process, alone)
        SELECT unnest(CAST(:digests AS bytea[])), :process, false ON CONFLICT DO NOTHING
    )
    SELECT digest FROM command_attempt WHERE digest = ANY (:digests) AND process <> :process
""")
_RECORD_ALONE = text("""
    INSERT INTO command_attempt (digest, process, alone) VALUES (:digest, :process, true)
    ON CONFLICT (digest, process) DO UPDATE SET alone = true
""")
_LOCK = text("SELECT pg_advisory_xact_lock(:key)")
_COUNT_CRASHES_ALONE = text(
    "SELECT count(*) FROM command_attempt WHERE digest = :digest AND alone AND process <> :process"
)
# Old records belong to messages that were purged from their queue, or were acknowledged just before a crash.
_CLEAR = text("""
    DELETE FROM command_attempt
    WHERE digest = ANY (:finished) OR (digest = ANY (:returned) AND process = :process)
        OR created_at < now() - interval '7 days'
""")


class CrashGuard:
    """A process has one guard, because any queue's message can kill it. Call `clear` regularly and before exiting."""

    def __init__(self, runtime: Runtime) -> None:
        self._database = runtime.database
        self._keys = runtime.keyring.subkeys("command_attempt")
        self._process = os.urandom(16)
        self._records = GroupCommitter(self._record, limit=GROUP_LIMIT)
        self._lock = _ReadWriteLock()
        self._one_suspect = asyncio.Lock()
        self._in_progress: Counter[bytes] = Counter()
        self._finished: set[bytes] = set()
        self._released: set[bytes] = set()

    async def run(
        self, message: AbstractIncomingMessage, handle: Callable[[], Awaitable[T]], park: Callable[[], Awaitable[T]]
    ) -> T:
        """Calls `handle`, or `park` if the message has killed enough processes."""
        if not message.redelivered:
            if len(message.body) <= SMALL_INPUT_BYTES and not await self._lock.opens_within(PASS_AFTER_SECONDS):
                return await handle()
            return await self._handle_shared(handle)
        digest = message_digest(self._keys, message)
        self._in_progress[digest] += 1
        suspect = False
        try:
            suspect = await self._records.submit(digest)
            result = await (self._handle_alone(digest, handle, park) if suspect else self._handle_shared(handle))
            self._finished.add(digest)
            return result
        finally:
            self._released.add(digest)
            self._in_progress[digest] -= 1
            if not self._in_progress[digest]:
                del self._in_progress[digest]

    async def clear(self) -> None:
        """Deletes the records of messages that this process is done with. After an outage, the next call does so."""
        finished = self._finished - self._in_progress.keys()
        released = self._released - self._in_progress.keys()
        if not released:
            return
        self._finished -= finished
        self._released -= released
        try:
            await self._delete(finished, released)
        except Exception:
            self._finished |= finished
            self._released |= released
            raise

    async def _handle_shared(self, handle: Callable[[], Awaitable[T]]) -> T:
        async with self._lock.shared():
            return await handle()

    async def _handle_alone(
        self, digest: bytes, handle: Callable[[], Awaitable[T]], park: Callable[[], Awaitable[T]]
    ) -> T:
        own = {"digest": digest, "process": self._process}
        async with self._one_suspect, self._digest_lock(digest) as connection:
            if (await connection.execute(_COUNT_CRASHES_ALONE, own)).scalar_one() >= MAX_CRASHES_ALONE:
                result = await park()
                await self._delete_if_possible({digest}, set())
                return result
            async with self._lock.exclusive():
                log.warning("message_handled_alone")
                finished: set[bytes] = set()
                try:
                    async with self._database.autocommit() as other:
                        await other.execute(_RECORD_ALONE, own)
                    result = await handle()
                    finished.add(digest)
                    return result
                finally:
                    # Delete the record before another message goes on, because that one may kill the process.
                    await self._delete_if_possible(finished, {digest})

    @asynccontextmanager
    async def _digest_lock(self, digest: bytes) -> AsyncIterator[AsyncConnection]:
        """Equal messages share a digest. The lock keeps another replica's running attempt from counting as a crash."""
        worked = False
        try:
            async with self._database.transaction() as connection:
                await connection.execute(_LOCK, {"key": int.from_bytes(digest[:8], signed=True)})
                yield connection
                worked = True
        except Exception as error:
            # The transaction wrote nothing, so its failure to commit must not make the message come again.
            if not (worked and is_outage(error)):
                raise

    async def _record(self, digests: Sequence[bytes]) -> list[bool]:
        async with self._database.autocommit() as connection:
            suspects = set(await connection.scalars(_RECORD, {"digests": list(digests), "process": self._process}))
        return [digest in suspects for digest in digests]

    async def _delete(self, finished: set[bytes], released: set[bytes]) -> None:
        values = {"finished": list(finished), "returned": list(released), "process": self._process}
        async with self._database.autocommit() as connection:
            await connection.execute(_CLEAR, values)

    async def _delete_if_possible(self, finished: set[bytes], released: set[bytes]) -> None:
        """During an outage this does nothing, and `clear` deletes the records later."""
        try:
            await self._delete(finished, released)
        except Exception as error:
            if not is_outage(error):
                raise


class _ReadWriteLock:
    """Only one task at a time may call `exclusive`. A waiting writer keeps new readers out."""

    def __init__(self) -> None:
        self._readers = 0
        self._open = asyncio.Event()
        self._empty = asyncio.Event()
        self._open.set()
        self._empty.set()

    async def opens_within(self, seconds: float) -> bool:
        if not self._open.is_set():
            await wait_for_event(self._open, seconds)
        return self._open.is_set()

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        while not self._open.is_set():
            await self._open.wait()
        self._readers += 1
        self._empty.clear()
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._empty.set()

    @asynccontextmanager
    async def exclusive(self) -> AsyncIterator[None]:
        self._open.clear()
        try:
            await self._empty.wait()
            yield
        finally:
            self._open.set()
