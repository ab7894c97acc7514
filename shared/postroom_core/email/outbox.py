"""Writes new messages."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import Result
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.delivery.states import State
from postroom_core.delivery.traits import Traits, short_hash
from postroom_core.delivery.transitions import NewDelivery, add_deliveries
from postroom_core.events.status import StatusEvents
from postroom_core.events.types import EventType


class MessageRow(NamedTuple):
    id: int
    producer: str
    category: str
    classified: bool
    idempotency_key: str | None
    rfc_message_id: str
    sender: str
    subject: str | None
    template: str | None
    template_version: int | None
    locale: str | None
    brand: str | None
    linked_table: str | None
    linked_id: str | None
    source: str | None
    body_sha256: bytes
    resent_from: int | None = None


class RecipientRow(NamedTuple):
    message_id: int
    position: int
    kind: str
    address: str
    address_key: str
    reason: str | None
    """Why it is suppressed, if it is."""


@dataclass(slots=True)
class NewMessage:
    delivery: NewDelivery
    row: MessageRow
    recipients: list[RecipientRow]
    sealed_content: bytes
    result: Result
    attachments: Sequence[bytes] = ()
    staged: list[Any] = field(default_factory=list)

    @property
    def id(self) -> int:
        return self.row.id


def mail_traits(sender: str, recipients: Sequence[RecipientRow]) -> Traits:
    first = recipients[0].address_key
    return Traits(short_hash(sender), short_hash(first.rpartition("@")[2]), short_hash(first))


def rfc_message_id(producer: str, key: str | None, domain: str) -> str:
    """Made from the key, so that a producer can know it beforehand."""
    if key is None:
        return f"<{secrets.token_hex(16)}@{domain}>"
    scoped = key if producer == DEFAULT_PRODUCER else f"{producer}\0{key}"
    return f"<{hashlib.sha256(scoped.encode()).hexdigest()[:32]}@{domain}>"


_SQL_TYPES = {"id": "bigint", "resent_from": "bigint", "template_version": "int", "classified": "bool"}
_SQL_TYPES |= {"body_sha256": "bytea", "message_id": "bigint", "position": "int"}


def _arrays(columns: Sequence[str]) -> str:
    return ", ".join(f"CAST(:{column} AS {_SQL_TYPES.get(column, 'text')}[])" for column in columns)


_INSERT = text(f"""
    WITH message AS (
        INSERT INTO email_message ({", ".join(MessageRow._fields)}) SELECT * FROM unnest({_arrays(MessageRow._fields)})
    ), content AS (
        INSERT INTO email_content (message_id, sealed, short_lived)
        SELECT id, sealed, category = 'SECURITY'
        FROM unnest(CAST(:id AS bigint[]), CAST(:sealed AS bytea[]), CAST(:category AS text[]))
            AS new (id, sealed, category)
    )
    INSERT INTO email_recipient ({", ".join(RecipientRow._fields)}, status)
    SELECT *, CASE WHEN reason IS NOT NULL THEN 'SUPPRESSED' END
    FROM unnest({_arrays(RecipientRow._fields)}) AS new ({", ".join(RecipientRow._fields)})
""")


async def add_messages(connection: AsyncConnection, messages: Sequence[NewMessage], events: StatusEvents) -> None:
    await add_deliveries(connection, [message.delivery for message in messages])
    recipients = [recipient for message in messages for recipient in message.recipients]
    await connection.execute(
        _INSERT,
        {
            **dict(zip(MessageRow._fields, zip(*(message.row for message in messages), strict=True), strict=True)),
            **dict(zip(RecipientRow._fields, zip(*recipients, strict=True), strict=True)),
            "sealed": [message.sealed_content for message in messages],
        },
    )
    if suppressed := [message.id for message in messages if message.delivery.state is State.SUPPRESSED]:
        subscribers = await events.subscribers(connection)
        await subscribers.emit_for_messages(connection, EventType.EMAIL_SUPPRESSED, suppressed)
