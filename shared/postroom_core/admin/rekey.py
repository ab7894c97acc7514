"""Moves everything that is encrypted to the first key of the ring, while the services run."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, bindparam, func, select, update

from postroom_core.access.audit import audit
from postroom_core.attachments.settings import AttachmentMissingError, StorageAwayError, StorageSettings
from postroom_core.attachments.store import SEAL_PURPOSE, bound_to
from postroom_core.notifications.topics import load_topics
from postroom_core.runtime.keyring import Subkeys, UnsealError
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import KeySettings
from postroom_core.storage.pages import scan
from postroom_core.storage.sealed import SEALED_COLUMNS, SealedColumn
from postroom_core.suppressions.lasting_keys import rekey_lasting_keys
from postroom_schema.tables.attachments import email_attachment_object

BUCKET = "bucket"
# The second finds what was locked or newly written during the first. Writers that outlast the last have the old key.
PASSES = 4
_PAUSE_SECONDS = 0.3
_OBJECTS_AT_ONCE = 4


@dataclass(slots=True)
class RekeyCounts:
    moved: int = 0
    unreadable: int = 0
    """Under a key that is not in the ring, damaged, or missing from the bucket."""
    left: int = 0
    """Still under an older key of the ring."""


class Rekeyed(BaseModel, frozen=True):
    by_table: dict[str, RekeyCounts]
    dedup_seconds: int
    """The longest dedup window of any topic. Its hashes cannot be made again, so they need the old key that long."""

    def total(self, count: Callable[[RekeyCounts], int]) -> int:
        return sum(map(count, self.by_table.values()))


async def rekey(
    runtime: Runtime, actor: str, progress: Callable[[str, RekeyCounts], None] = lambda *_: None
) -> Rekeyed:
    """Safe to interrupt and to repeat."""
    database, tallies = runtime.database, {}
    async with database.transaction() as connection:
        # First, so that a run that is cut short is on record too.
        await audit(connection, actor, "content.rekey", runtime.keyring.subkeys(SEAL_PURPOSE).newest_header[1:].hex())
        # A lone key has nothing to take over, and may be a mistyped one, under which nothing must be stored.
        rotating = len(runtime.settings(KeySettings).secret_keys) > 1
        lasting = await rekey_lasting_keys(connection, runtime.keyring) if rotating else 0
        topics = await load_topics(connection)
    tallies["lasting_key"] = RekeyCounts(moved=lasting)
    for sealed in SEALED_COLUMNS:
        tally = tallies.setdefault(sealed.table.name, RekeyCounts())
        await _rekey_column(runtime, sealed, tally)
        progress(sealed.table.name, tally)
    tallies[BUCKET] = await _rekey_bucket(runtime)
    progress(BUCKET, tallies[BUCKET])
    return Rekeyed(by_table=tallies, dedup_seconds=max((topic.dedup_seconds for topic in topics.values()), default=0))


def _is_old(sealed: SealedColumn, keys: Subkeys) -> ColumnElement[bool]:
    return func.substr(sealed.column, 1, len(keys.newest_header)) != keys.newest_header


async def _rekey_column(runtime: Runtime, sealed: SealedColumn, tally: RekeyCounts) -> None:
    """Until a pass finds nothing that it could move."""
    keys = runtime.keyring.subkeys(sealed.purpose)
    for _ in range(PASSES):
        found = moved = tally.unreadable = 0
        async for count, group in sealed.groups(runtime.database, _is_old(sealed, keys)):
            done = await _rekey_group(runtime, sealed, group)
            found, moved = found + count, moved + done.moved
            tally.unreadable += done.unreadable
        tally.moved += moved
        tally.left = found - tally.unreadable
        if not tally.left:
            return
        if moved < tally.left:
            await asyncio.sleep(_PAUSE_SECONDS)


async def _rekey_group(runtime: Runtime, sealed: SealedColumn, group: Select[*tuple[Any, ...]]) -> RekeyCounts:
    keys, key_columns = runtime.keyring.subkeys(sealed.purpose), list(sealed.table.primary_key)
    changes, unreadable = [], 0
    async with runtime.database.transaction() as connection:
        # It waits for no lock, so it cannot deadlock with a service.
        for row in await connection.execute(group.with_for_update(key_share=True, skip_locked=True)):
            bound_to = sealed.bound_to(row)
            try:
                new = keys.seal(keys.open(row._mapping[sealed.column], bound_to), bound_to)
            except UnsealError:
                unreadable += 1
            else:
                changes.append({"new": new} | {f"own_{one.name}": row._mapping[one] for one in key_columns})
        if changes:
            same_row = (one == bindparam(f"own_{one.name}") for one in key_columns)
            change = update(sealed.table).where(*same_row).values({sealed.column: bindparam("new")})
            await connection.execute(change, changes)
    return RekeyCounts(len(changes), unreadable)


async def _rekey_bucket(runtime: Runtime) -> RekeyCounts:
    objects, tally = email_attachment_object, RekeyCounts()
    in_use = select(objects).where(objects.c.message_id.is_not(None))
    settings, keys = runtime.settings(StorageSettings), runtime.keyring.subkeys(SEAL_PURPOSE)
    if not settings.s3_bucket:
        async with runtime.database.autocommit() as connection:
            if await connection.scalar(select(in_use.exists())):
                raise StorageAwayError("some attachments are in a bucket, and POSTROOM_S3_BUCKET is not set")
        return tally
    from postroom_core.attachments.bucket import Bucket

    bucket = Bucket(settings)

    async def move(key: str) -> None:
        async with runtime.database.transaction() as connection:
            # The lock keeps a sweep from deleting the object in between, after which the put would bring it back.
            row = (await connection.execute(in_use.filter_by(key=key).with_for_update(read=True))).first()
            if row is None:
                return
            place = bound_to(row.message_id, row.position)
            try:
                stored = await bucket.get(key)
                if not stored.startswith(keys.newest_header):
                    await bucket.put(key, keys.seal(keys.open(stored, place), place))
                    tally.moved += 1
            except (UnsealError, AttachmentMissingError):
                tally.unreadable += 1

    try:
        async with aclosing(scan(runtime.database, objects, in_use, _OBJECTS_AT_ONCE)) as pages:
            async for rows in pages:
                for result in await asyncio.gather(*(move(row.key) for row in rows), return_exceptions=True):
                    if result is not None:
                        raise result
    finally:
        await bucket.close()
    return tally
