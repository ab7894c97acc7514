"""Scans unindexed and encrypted columns for an address."""

import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Column, ColumnElement, Row, Table, Text, and_, cast, func, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.keyring import UnsealError
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.mentions import ERASED_ADDRESS, Mentions
from postroom_core.storage.pages import key_of, scan
from postroom_core.storage.sealed import BODIES, PAYLOADS, SealedColumn
from postroom_schema.tables.access import api_key, audit_entry, producer
from postroom_schema.tables.email import email_message, email_provider
from postroom_schema.tables.events import endpoint, status_event
from postroom_schema.tables.intake import command_refusal, parked_command
from postroom_schema.tables.notifications import notification
from postroom_schema.tables.notifications_configuration import channel_account, notification_topic
from postroom_schema.tables.notifications_people import notification_user, user_role
from postroom_schema.tables.suppressions import suppression, suppression_import, suppression_standby
from postroom_schema.tables.templates import brand, template, template_version

_PAGE_ROWS = 5000

_FROM_PRODUCERS = ("idempotency_key", "linked_table", "linked_id", "source")
_LABELS = (
    email_message.c[("subject", "sender", *_FROM_PRODUCERS)],
    command_refusal.c[("amqp_message_id", "template", "reasons", *_FROM_PRODUCERS)],
    parked_command.c["idempotency_key", "amqp_message_id"],
    notification.c[("groups", "remaining", "resume_after", *_FROM_PRODUCERS)],
    notification_user.c["addresses",],
    status_event.c["body",],
    suppression.c["source", "note"],
    suppression_standby.c["note",],
    suppression_import.c["file_name",],
    # Not `actor`: whoever made a change stays answerable for it.
    audit_entry.c["target", "detail"],
)
# Where a producer's key stands.
_KEYS = ("idempotency_key", "amqp_message_id", "body")
# The sender decides which fallback may carry a mail, and a fan-out finds its users by the other two.
_NEEDED_TO_SEND = {email_message.c.sender, notification.c.remaining, notification.c.resume_after}
_IS_UNFINISHED = text("SELECT finished_at IS NULL FROM delivery WHERE id = :id")
_CONFIGURATION = (
    *(email_provider, brand, template, template_version, producer, api_key),
    *(endpoint, notification_topic, channel_account, user_role),
)


def _may_hold_an_address(*columns: ColumnElement[Any]) -> ColumnElement[bool]:
    joined = func.concat(*(cast(column, Text) for column in columns))
    return (func.strpos(joined, "@") > 0) | (func.strpos(joined, "%40") > 0)


async def configuration_naming(runtime: Runtime, addresses: Sequence[str]) -> dict[str, list[str]]:
    """For each address, the tables of configuration that hold it. Only their owners can say what should replace it."""
    found: dict[str, list[str]] = {address: [] for address in addresses}
    for table in _CONFIGURATION:
        async with runtime.database.autocommit() as connection:
            rows = [list(row) for row in await connection.execute(select(table).where(_may_hold_an_address(*table.c)))]
        for address, tables in found.items():
            if Mentions([address]).blanked(rows) != rows:
                tables.append(table.name)
    return found


class Labels:
    """Blanks addresses in the columns that are in clear."""

    def __init__(self, runtime: Runtime, addresses: Sequence[str], senders: Collection[str]) -> None:
        """`senders` are those of the addresses that a provider sends from. Mail from them stays from them."""
        self._database = runtime.database
        self._in_words, self._in_keys = Mentions(addresses), Mentions(addresses, in_keys=True)
        self._personal = Mentions(address for address in addresses if address not in senders)
        self.changed = 0
        self.still_naming: dict[str, list[int]] = defaultdict(list)
        """By table, the unfinished work that could not go on without the address."""

    async def blank(self) -> None:
        for columns in map(list, _LABELS):
            table = columns[0].table
            candidates = select(*table.primary_key, *columns).where(_may_hold_an_address(*columns))
            async for rows in scan(self._database, table, candidates, _PAGE_ROWS):
                for seen in (row for row in rows if self._changes(columns, row)):
                    async with self._database.transaction() as connection:
                        await self._blank_row(connection, columns, _same_row(table, seen))

    async def _blank_row(
        self, connection: AsyncConnection, columns: Sequence[Column[Any]], same: ColumnElement[bool]
    ) -> None:
        table = columns[0].table
        # Read again under a lock, as a fan-out may have moved on since.
        row = (await connection.execute(select(table).where(same).with_for_update(key_share=True))).first()
        if row is None:
            return
        changes = self._changes(columns, row)
        if not _NEEDED_TO_SEND.isdisjoint(changes) and await connection.scalar(_IS_UNFINISHED, {"id": row.id}):
            self.still_naming[table.name].append(row.id)
            changes = {column: new for column, new in changes.items() if column not in _NEEDED_TO_SEND}
        if changes:
            await connection.execute(update(table).where(same).values(changes))
            self.changed += 1

    def _changes(self, columns: Sequence[Column[Any]], row: Row[*tuple[Any, ...]]) -> dict[Column[Any], Any]:
        changes = {}
        for column in columns:
            old = row._mapping[column]
            new: Any
            if column is email_message.c.sender:
                new = ERASED_ADDRESS if self._personal.is_whole(old) else old
            elif column is notification_user.c.addresses:
                new = {channel: address for channel, address in old.items() if not self._in_words.found_in(address)}
            else:
                new = (self._in_keys if column.name in _KEYS else self._in_words).blanked(old)
            if new != old:
                changes[column] = new
        return changes


def _same_row(table: Table, row: Row[*tuple[Any, ...]]) -> ColumnElement[bool]:
    return and_(*(column == row._mapping[column] for column in table.primary_key))


async def _opened(runtime: Runtime, sealed: SealedColumn) -> AsyncIterator[tuple[Row[Any], bytes]]:
    keys = runtime.keyring.subkeys(sealed.purpose)
    async for _, group in sealed.groups(runtime.database):
        async with runtime.database.autocommit() as connection:
            rows = await connection.execute(group)
        for row in rows:
            # What no key opens tells nobody anything.
            with suppress(UnsealError):
                yield row, keys.open(row._mapping[sealed.column], sealed.bound_to(row))


async def bodies_naming(runtime: Runtime, mentions: Mentions) -> list[int]:
    bodies = _opened(runtime, BODIES)
    return [row.message_id async for row, plain in bodies if mentions.found_in(zlib.decompress(plain).decode())]


async def payloads_naming(runtime: Runtime, mentions: Mentions) -> list[int]:
    payloads = _opened(runtime, PAYLOADS)
    return [row.id async for row, plain in payloads if mentions.found_in(plain.decode(errors="replace"))]


async def rewrite_sealed(
    runtime: Runtime, edit: Callable[[bytes], bytes], sealed: SealedColumn, leaving: Collection[int] = ()
) -> list[int]:
    """Stores what `edit` makes of each value. Returns the ids of the rows in which that differed."""
    keys, changed = runtime.keyring.subkeys(sealed.purpose), []
    async for row, plain in _opened(runtime, sealed):
        id = key_of(sealed.table, row)[0]
        if id in leaving or (edited := edit(plain)) == plain:
            continue
        # These values are never edited by a service, but one may have been emptied since it was read.
        held = update(sealed.table).where(_same_row(sealed.table, row), sealed.column.is_not(None))
        async with runtime.database.autocommit() as connection:
            await connection.execute(held.values({sealed.column: keys.seal(edited, sealed.bound_to(row))}))
        changed.append(id)
    return changed
