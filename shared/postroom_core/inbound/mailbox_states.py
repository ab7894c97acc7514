"""Reads how the polling of each IMAP mailbox is going."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Choice

# A running poller takes a mailbox within a second or two of its being due.
OVERDUE_SECONDS = 60

_STATES = text(f"""
    SELECT name, polled_at, failing_since, error_code, error,
           CASE WHEN coalesce(due_at, created_at) < now() - interval '{OVERDUE_SECONDS} seconds' THEN 'not_polled'
                WHEN error_code IS NOT NULL THEN 'failing'
                WHEN polled_at IS NULL THEN 'starting'
                ELSE 'ok' END AS condition
    FROM inbound_source LEFT JOIN imap_poll ON source = name
    WHERE settings ->> 'kind' = 'imap' ORDER BY name
""")


class MailboxCondition(Choice):
    OK = "ok"
    STARTING = "starting"
    """No poll has read to the end of the folder yet."""
    FAILING = "failing"
    NOT_POLLED = "not_polled"
    """Its poll is overdue, so no process runs the role `imap`."""


class MailboxState(BaseModel, frozen=True):
    name: str
    condition: MailboxCondition
    polled_at: datetime | None = Field(description="When the folder was last read to its end.")
    failing_since: datetime | None
    error_code: str | None = Field(description="Why the last poll failed, such as `login` or `no_connection`.")
    error: str | None = Field(description="The same in words. It holds no address and no secret.")


async def read_mailbox_states(connection: AsyncConnection) -> dict[str, MailboxState]:
    """Returns a state for each entry of `inbound` that has the kind `imap`."""
    return {row.name: MailboxState(**row._mapping) for row in await connection.execute(_STATES)}
