"""Every encrypted column, with what its values are bound to. A test holds this list equal to the schema's."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ColumnElement, Row, Select, Table, func, select, tuple_

from postroom_core.attachments.store import SEAL_PURPOSE, bound_to
from postroom_core.inbound.webhook_inbox import PAYLOAD_PURPOSE
from postroom_core.runtime.database import Database
from postroom_core.runtime.refresh_tokens import TOKEN_PURPOSE
from postroom_core.storage.pages import key_of, scan
from postroom_schema.tables.attachments import email_attachment
from postroom_schema.tables.email import email_content
from postroom_schema.tables.feedback import email_webhook_inbox
from postroom_schema.tables.intake import idempotency_key, parked_command
from postroom_schema.tables.notifications import digest_item, notification, notification_message
from postroom_schema.tables.notifications_people import push_device
from postroom_schema.tables.oauth import oauth_refresh_token
from postroom_schema.tables.suppressions import lasting_key

PAGE_ROWS = 500
GROUP_BYTES = 16_000_000


@dataclass(frozen=True, slots=True, eq=False)
class SealedColumn:
    column: Column[bytes]
    purpose: str
    bound_to: Callable[[Row[Any]], object]

    @property
    def table(self) -> Table:
        return self.column.table

    async def groups(
        self, database: Database, *conditions: ColumnElement[bool]
    ) -> AsyncIterator[tuple[int, Select[*tuple[Any, ...]]]]:
        """The rows that hold a value, as counts and queries for as many as fit in memory."""
        key = self.table.primary_key
        sizes = select(*key, func.length(self.column).label("size")).where(self.column.is_not(None), *conditions)
        async for rows in scan(database, self.table, sizes, PAGE_ROWS):
            keys, size = [], 0
            for row in rows:
                keys.append(key_of(self.table, row))
                size += row.size
                if size >= GROUP_BYTES or row is rows[-1]:
                    yield (
                        len(keys),
                        select(self.table).where(_among(self.table, keys), self.column.is_not(None), *conditions),
                    )
                    keys, size = [], 0


def _among(table: Table, keys: list[tuple[Any, ...]]) -> ColumnElement[bool]:
    first, *others = table.primary_key
    by_first = first.in_([key[0] for key in keys])
    return by_first & tuple_(first, *others).in_(keys) if others else by_first


BODIES = SealedColumn(email_content.c.sealed, "email_content", lambda row: row.message_id)
PAYLOADS = SealedColumn(email_webhook_inbox.c.sealed_payload, PAYLOAD_PURPOSE, lambda row: row.id)
PARKED_COMMANDS = SealedColumn(parked_command.c.sealed_command, "parked_command", lambda row: row.id)
NOTIFICATION_COMMANDS = SealedColumn(notification.c.sealed_command, "notification_command", lambda row: row.id)
NOTIFICATION_CONTENTS = SealedColumn(notification_message.c.sealed_content, "notification_content", lambda row: row.id)
DIGEST_ITEMS = SealedColumn(digest_item.c.sealed_content, "notification_content", lambda row: row.digest_id)

SEALED_COLUMNS = (
    SealedColumn(lasting_key.c.sealed, "lasting_key", lambda row: row.name),
    BODIES,
    SealedColumn(email_attachment.c.sealed, SEAL_PURPOSE, lambda row: bound_to(row.message_id, row.position)),
    PAYLOADS,
    SealedColumn(idempotency_key.c.sealed_fingerprint, "fingerprint", lambda row: row.key_hash.hex()),
    PARKED_COMMANDS,
    NOTIFICATION_COMMANDS,
    NOTIFICATION_CONTENTS,
    DIGEST_ITEMS,
    SealedColumn(push_device.c.sealed_token, "push_token", lambda row: row.token_sha256.hex()),
    SealedColumn(oauth_refresh_token.c.sealed_token, TOKEN_PURPOSE, lambda row: row.origin.hex()),
)
