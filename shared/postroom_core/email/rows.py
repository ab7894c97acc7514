"""The rows of a new message, and the statement that inserts them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.storage.bulk_insert import as_arrays, unnest_columns
from postroom_schema.tables.email import email_message, email_recipient


class MessageRow(NamedTuple):
    id: int
    producer: str
    tenant: str
    category: str
    classified: bool
    idempotency_key: str | None
    rfc_message_id: str
    sender: str
    sealed_subject: bytes | None
    template: str | None
    template_version: int | None
    locale: str | None
    brand: str | None
    linked_table: str | None
    linked_id: str | None
    source: str | None
    sealed_body_sha256: bytes | None
    encoded_bytes: int
    needs_mime: bool
    other_sender_domains: str | None
    resent_from: int | None = None


class RecipientRow(NamedTuple):
    message_id: int
    position: int
    kind: str
    address: str
    address_key: str
    reason: str | None
    """Why the recipient is suppressed. None if the mail may go to them."""


_MESSAGE_COLUMNS, _RECIPIENT_COLUMNS = ", ".join(MessageRow._fields), ", ".join(RecipientRow._fields)
_INSERT = text(f"""
    WITH message AS (
        INSERT INTO email_message ({_MESSAGE_COLUMNS}) SELECT * FROM {unnest_columns(email_message, MessageRow._fields)}
    ), content AS (
        INSERT INTO email_content (message_id, sealed, short_lived)
        SELECT id, sealed, category = 'SECURITY'
        FROM unnest(CAST(:id AS bigint[]), CAST(:sealed AS bytea[]), CAST(:category AS text[]))
            AS new (id, sealed, category)
    )
    INSERT INTO email_recipient ({_RECIPIENT_COLUMNS}, status)
    SELECT *, CASE WHEN reason IS NOT NULL THEN 'SUPPRESSED' END
    FROM {unnest_columns(email_recipient, RecipientRow._fields)} AS new ({_RECIPIENT_COLUMNS})
""")


async def insert_messages(
    connection: AsyncConnection,
    rows: Iterable[MessageRow],
    sealed_contents: Sequence[bytes],
    recipients: Iterable[RecipientRow],
) -> None:
    values = as_arrays(MessageRow._fields, rows) | as_arrays(RecipientRow._fields, recipients)
    await connection.execute(_INSERT, values | {"sealed": sealed_contents})
