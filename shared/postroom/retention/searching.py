"""Erasing an address from where no index leads: labels that producers chose, and what is encrypted."""

import zlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Column, ColumnElement, Row, Text, cast, func, select, update

from postroom.keyring import UnsealError
from postroom.retention.mentions import ERASED_ADDRESS, Mentions
from postroom.retention.pages import key_of, scan
from postroom.retention.sealed import BODIES, PAYLOADS, SealedColumn
from postroom.service.runtime import Runtime
from postroom_schema.tables.access import api_key, audit_entry, producer
from postroom_schema.tables.email import email_message, email_provider
from postroom_schema.tables.events import endpoint, status_event
from postroom_schema.tables.intake import command_refusal, parked_command
from postroom_schema.tables.notifications import notification
from postroom_schema.tables.notifications_configuration import channel_account, notification_topic
from postroom_schema.tables.suppressions import suppression
from postroom_schema.tables.templates import brand, template, template_version

_PAGE_ROWS = 5000

_FROM_PRODUCERS = ("idempotency_key", "linked_table", "linked_id", "source")
_LABELS = (
    email_message.c[("subject", "sender", *_FROM_PRODUCERS)],
    command_refusal.c[("amqp_message_id", "template", "reasons", *_FROM_PRODUCERS)],
    parked_command.c["idempotency_key", "amqp_message_id"],
    notification.c[("groups", "remaining", *_FROM_PRODUCERS)],
    status_event.c["body",],
    suppression.c["source", "note"],
    # Not `actor`: whoever made a change stays answerable for it.
    audit_entry.c["target", "detail"],
)
# Where a producer's key stands.
_KEYS = ("idempotency_key", "amqp_message_id", "body")
# An address in one of these stands in everybody's mail.
SHARED_BY_ALL_MAIL = (email_provider.name, brand.name)
_CONFIGURATION = (
    *(email_provider, brand, template, template_version, producer, api_key),
    *(endpoint, notification_topic, channel_account),
)


def _may_hold_an_address(*columns: ColumnElement[Any]) -> ColumnElement[bool]:
    joined = func.concat(*(cast(column, Text) for column in columns))
    return (func.strpos(joined, "@") > 0) | (func.strpos(joined, "%40") > 0)


async def configuration_naming(runtime: Runtime, mentions: Mentions) -> list[str]:
    """The tables of configuration that hold one of the addresses. Only their owners can say what should replace it."""
    found = []
    for table in _CONFIGURATION:
        async with runtime.database.autocommit() as connection:
            rows = await connection.execute(select(table).where(_may_hold_an_address(*table.c)))
        if any(mentions.blanked(list(row)) != list(row) for row in rows):
            found.append(table.name)
    return found


def _changes(sought: Mapping[Column[Any], Mentions], row: Row[*tuple[Any, ...]]) -> dict[Column[Any], Any]:
    changes = {}
    for column, mentions in sought.items():
        old = row._mapping[column]
        if column is email_message.c.sender:
            new = ERASED_ADDRESS if mentions.is_whole(old) else old
        else:
            new = mentions.blanked(old)
        if new != old:
            changes[column] = new
    return changes


async def blank_labels(runtime: Runtime, addresses: Sequence[str]) -> int:
    """Returns how many rows were changed."""
    changed, in_words, in_keys = 0, Mentions(addresses), Mentions(addresses, in_keys=True)
    for columns in map(list, _LABELS):
        table = columns[0].table
        sought = {column: in_keys if column.name in _KEYS else in_words for column in columns}
        candidates = select(*table.primary_key, *columns).where(_may_hold_an_address(*columns))
        async for rows in scan(runtime.database, table, candidates, _PAGE_ROWS):
            for seen in (row for row in rows if _changes(sought, row)):
                same = [column == value for column, value in zip(table.primary_key, key_of(table, seen), strict=True)]
                async with runtime.database.transaction() as connection:
                    # Read again under a lock, as a fan-out may have moved on since.
                    row = (await connection.execute(candidates.where(*same).with_for_update(key_share=True))).first()
                    if row and (changes := _changes(sought, row)):
                        await connection.execute(update(table).where(*same).values(changes))
                        changed += 1
    return changed


async def _naming(
    runtime: Runtime, sealed: SealedColumn, unpack: Callable[[bytes], bytes], mentions: Mentions
) -> AsyncIterator[int]:
    keys = runtime.keyring.subkeys(sealed.purpose)
    async for _, group in sealed.groups(runtime.database):
        async with runtime.database.autocommit() as connection:
            rows = await connection.execute(group)
        for row in rows:
            # What no key opens tells nobody anything.
            with suppress(UnsealError):
                plain = unpack(keys.open(row._mapping[sealed.column], sealed.bound_to(row)))
                if mentions.found_in(plain.decode(errors="replace")):
                    yield key_of(sealed.table, row)[0]


async def bodies_naming(runtime: Runtime, mentions: Mentions) -> list[int]:
    return [id async for id in _naming(runtime, BODIES, zlib.decompress, mentions)]


async def payloads_naming(runtime: Runtime, mentions: Mentions) -> list[int]:
    return [id async for id in _naming(runtime, PAYLOADS, bytes, mentions)]
