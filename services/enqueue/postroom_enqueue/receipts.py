"""Recognises a message without an idempotency key when the broker delivers it again.

The broker flags a message as redelivered, but gives it no identity, and two publishes of the same text are two mails.
So each such message gets a random receipt, which serves as its key and is kept in PostgreSQL until the message has been
acknowledged. A redelivered message takes over an equal message's receipt if no process is renewing it any more.
"""

import asyncio
import time
from collections.abc import Sequence
from datetime import datetime

from aio_pika.abc import AbstractIncomingMessage
from aiormq.abc import AbstractChannel
from sqlalchemy import text

from postroom_core.intake.command import new_receipt
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.keyring import Subkeys
from postroom_core.runtime.resources import Runtime

RENEW_SECONDS = 0.25
# A running process renews or deletes each of its receipts several times within this time.
ABANDONED_AFTER_SECONDS = 2.0
# The broker returns a dead consumer's messages within two heartbeats. A receipt that is left after this long belongs to
# a message that was acknowledged just before a crash, and must not be taken for a later one's.
FORGET_AFTER_SECONDS = 900
GROUP_LIMIT = 1000

# This commit need not wait for the disk, because the later commit that stores the message's commands does.
_ISSUE = text("""
    INSERT INTO command_receipt (receipt, digest, created_at)
    SELECT receipt, digest, clock_timestamp()
    FROM unnest(CAST(:receipts AS bytea[]), CAST(:digests AS bytea[])) AS new (receipt, digest),
         set_config('synchronous_commit', 'off', true)
""")
_NOW_IF_ANY = text("SELECT now() FROM command_receipt WHERE digest = :digest LIMIT 1")
# Take the newest, because an older one is more likely to have been acknowledged.
_TAKE_OVER = text("""
    UPDATE command_receipt SET renewed_at = now()
    WHERE receipt = (
        SELECT receipt FROM command_receipt WHERE digest = :digest AND renewed_at < :since
        ORDER BY created_at DESC LIMIT 1 FOR UPDATE SKIP LOCKED
    )
    RETURNING receipt
""")
_RENEW = text("""
    WITH deleted AS (DELETE FROM command_receipt WHERE receipt = ANY (:finished))
    UPDATE command_receipt SET renewed_at = now() WHERE receipt = ANY (:in_hand)
""")
_FORGET = text(f"DELETE FROM command_receipt WHERE renewed_at < now() - interval '{FORGET_AFTER_SECONDS} seconds'")


def message_digest(keys: Subkeys, message: AbstractIncomingMessage) -> bytes:
    """Identifies a message across deliveries. The digest is keyed, because a plain hash could reveal a short text."""
    properties = repr((message.routing_key, message.user_id, message.message_id))
    return keys.digest(properties.encode() + keys.digest(message.body))


class Receipts:
    """A process has one instance. Call `renew` every `RENEW_SECONDS`, and before exiting."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._database = runtime.database
        self._keys = runtime.keyring.subkeys("command_receipt")
        self._issuing = GroupCommitter(self._issue, limit=GROUP_LIMIT)
        self._in_progress: dict[AbstractIncomingMessage, tuple[bytes, AbstractChannel]] = {}
        self._acknowledged: dict[bytes, AbstractChannel] = {}
        self._finished: set[bytes] = set()
        self._consuming_since = time.monotonic()

    async def take(self, message: AbstractIncomingMessage) -> bytes:
        """Returns the message's receipt, which stays the same until `release`."""
        if message not in self._in_progress:
            channel, digest = message.channel, message_digest(self._keys, message)
            abandoned = await self._take_over(digest) if message.redelivered else None
            self._in_progress[message] = (abandoned or await self._issuing.submit(digest), channel)
        return self._in_progress[message][0]

    def release(self, message: AbstractIncomingMessage, acknowledged: bool) -> None:
        if (held := self._in_progress.pop(message, None)) and acknowledged:
            self._acknowledged[held[0]] = held[1]

    async def renew(self) -> None:
        # The broker does not confirm an acknowledgement, so a receipt is kept if its channel has broken since.
        stopping = self._runtime.stopping.is_set()
        self._finished |= {one for one, channel in self._acknowledged.items() if stopping or not channel.is_closed}
        self._acknowledged.clear()
        finished = set(self._finished)
        held = [receipt for receipt, channel in self._in_progress.values() if not channel.is_closed]
        if finished or held:
            async with self._database.autocommit() as connection:
                await connection.execute(_RENEW, {"finished": list(finished), "in_hand": held})
            self._finished -= finished
        await self._forget_old()

    async def _forget_old(self) -> None:
        """Deletes old receipts. Time counts only while this process is consuming, and could have got their messages."""
        now = time.monotonic()
        if not all(ready() for ready in self._runtime.readiness.values()):
            self._consuming_since = now
        elif now - self._consuming_since >= FORGET_AFTER_SECONDS:
            self._consuming_since = now
            async with self._database.autocommit() as connection:
                await connection.execute(_FORGET)

    async def _take_over(self, digest: bytes) -> bytes | None:
        async with self._database.autocommit() as connection:
            since: datetime | None = await connection.scalar(_NOW_IF_ANY, {"digest": digest})
        if since is None:
            return None
        # The receipt may belong to a separate publish that a running process is handling, so see if it is renewed.
        await asyncio.sleep(ABANDONED_AFTER_SECONDS)
        async with self._database.autocommit() as connection:
            receipt: bytes | None = await connection.scalar(_TAKE_OVER, {"digest": digest, "since": since})
        return receipt

    async def _issue(self, digests: Sequence[bytes]) -> list[bytes]:
        receipts = [new_receipt() for _ in digests]
        async with self._database.autocommit() as connection:
            await connection.execute(_ISSUE, {"receipts": receipts, "digests": list(digests)})
        return receipts
