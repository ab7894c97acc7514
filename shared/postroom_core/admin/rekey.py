"""Encrypts all stored content again under the first key of the ring, while the services run."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Select, bindparam, func, select, update

from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import requires
from postroom_core.attachments.settings import AttachmentMissingError
from postroom_core.attachments.store import AttachmentStore
from postroom_core.intake.sealing_keys import store_older_keys
from postroom_core.notifications.topics import load_topics
from postroom_core.runtime.keyring import HEADER_BYTES, EncryptedColumn, UnsealError
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import KeySettings
from postroom_core.storage.scans import scan, scan_in_groups
from postroom_core.storage.tables import ATTACHMENTS, UPLOADS, declared
from postroom_core.suppressions.lasting_keys import rekey_lasting_keys
from postroom_schema.tables.email import email_attachment_object, upload

BUCKET = "bucket"
# Later passes find rows that were locked or newly written. If the last still finds some, a service has the old key.
PASSES = 4
_PAUSE_SECONDS = 0.3
_OBJECTS_AT_ONCE = 4


@dataclass(slots=True)
class RekeyCounts:
    moved: int = 0
    unreadable: int = 0
    """These are under a key that is not in the ring, or are damaged, or are missing from the bucket."""
    left: int = 0
    """These are still under an older key of the ring."""

    def __add__(self, other: "RekeyCounts") -> "RekeyCounts":
        return RekeyCounts(self.moved + other.moved, self.unreadable + other.unreadable, self.left + other.left)


class Rekeyed(BaseModel, frozen=True):
    by_table: dict[str, RekeyCounts]
    dedup_seconds: int
    """The longest dedup window of any topic. Dedup hashes cannot be made again, so they need the old key that long."""

    def total(self, count: Callable[[RekeyCounts], int]) -> int:
        return sum(map(count, self.by_table.values()))


@requires(Permission.ADMIN, to="encrypt stored content again")
async def rekey(
    runtime: Runtime, caller: Caller, progress: Callable[[str, RekeyCounts], None] = lambda *_: None
) -> Rekeyed:
    """It is safe to interrupt and to repeat."""
    database, by_table = runtime.database, {}
    async with database.transaction() as connection:
        # The audit entry comes first, so that a run that is interrupted is on record too.
        await audit(connection, caller.actor, "content.rekey", runtime.keyring.newest_header[1:].hex())
        # With only one key there is nothing to move. It may also be mistyped, so nothing is stored under it.
        rotating = len(runtime.settings(KeySettings).secret_keys) > 1
        await store_older_keys(connection, runtime.keyring)
        lasting = await rekey_lasting_keys(connection, runtime.keyring) if rotating else 0
        topics = await load_topics(connection)
    by_table["lasting_key"] = RekeyCounts(moved=lasting)
    for table, columns in groupby(declared(EncryptedColumn), itemgetter(0)):
        counts = sum([await _rekey_column(runtime, encrypted) for _, encrypted in columns], RekeyCounts())
        by_table[table.name] = by_table.get(table.name, RekeyCounts()) + counts
        progress(table.name, counts)
    by_table[BUCKET] = await _rekey_bucket(runtime)
    progress(BUCKET, by_table[BUCKET])
    return Rekeyed(by_table=by_table, dedup_seconds=max((topic.dedup_seconds for topic in topics.values()), default=0))


async def _rekey_column(runtime: Runtime, encrypted: EncryptedColumn) -> RekeyCounts:
    """Makes passes over the table until one finds nothing that it could move."""
    counts = RekeyCounts()
    is_old = func.substr(encrypted.column, 1, HEADER_BYTES) != runtime.keyring.newest_header
    for _ in range(PASSES):
        found = moved = counts.unreadable = 0
        async for count, group in scan_in_groups(runtime.database, encrypted.column, is_old):
            done = await _rekey_group(runtime, encrypted, group)
            found, moved = found + count, moved + done.moved
            counts.unreadable += done.unreadable
        counts.moved += moved
        counts.left = found - counts.unreadable
        if not counts.left:
            break
        if moved < counts.left:
            await asyncio.sleep(_PAUSE_SECONDS)
    return counts


async def _rekey_group(runtime: Runtime, encrypted: EncryptedColumn, group: Select[*tuple[Any, ...]]) -> RekeyCounts:
    keyring, table = runtime.keyring, encrypted.column.table
    changes, unreadable = [], 0
    async with runtime.database.transaction() as connection:
        # This waits for no lock, so it cannot deadlock with a service.
        for row in await connection.execute(group.with_for_update(key_share=True, skip_locked=True)):
            try:
                new = encrypted.seal(keyring, encrypted.open_row(keyring, row), **row._asdict())
            except UnsealError:
                unreadable += 1
            else:
                changes.append({"new": new} | {f"own_{one.name}": row._mapping[one] for one in table.primary_key})
        if changes:
            same_row = (one == bindparam(f"own_{one.name}") for one in table.primary_key)
            change = update(table).where(*same_row).values({encrypted.column: bindparam("new")})
            await connection.execute(change, changes)
    return RekeyCounts(len(changes), unreadable)


async def _rekey_bucket(runtime: Runtime) -> RekeyCounts:
    objects, counts = email_attachment_object, RekeyCounts()
    in_use = (
        select(objects, upload.c.id)
        .outerjoin(upload, upload.c.object_key == objects.c.key)
        .where(objects.c.message_id.is_not(None) | upload.c.id.is_not(None))
    )
    attachments, keyring = AttachmentStore(runtime), runtime.keyring

    async def move(key: str) -> None:
        async with runtime.database.transaction() as connection:
            # The lock keeps a sweep from deleting the object in between, after which the put would bring it back.
            locked = in_use.where(objects.c.key == key).with_for_update(read=True, of=objects)
            if (row := (await connection.execute(locked)).first()) is None:
                return
            encrypted = UPLOADS if row.id else ATTACHMENTS
            try:
                stored = await attachments.bucket.get(key)
                if not stored.startswith(keyring.newest_header):
                    plain = encrypted.open(keyring, stored, **row._asdict())
                    await attachments.bucket.put(key, encrypted.seal(keyring, plain, **row._asdict()))
                    counts.moved += 1
            except (UnsealError, AttachmentMissingError):
                counts.unreadable += 1

    try:
        async with aclosing(scan(runtime.database, objects, in_use, _OBJECTS_AT_ONCE)) as pages:
            async for rows in pages:
                for result in await asyncio.gather(*(move(row.key) for row in rows), return_exceptions=True):
                    if result is not None:
                        raise result
    finally:
        await attachments.close()
    return counts
