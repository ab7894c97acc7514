"""Lets one process at a time poll each mailbox. A lease is a row, so it works behind a transaction pooler."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.database import Database
from postroom_inbound.imap.connection import MailboxError

LEASE_SECONDS = 15
# Servers lock an account after many failed logins, so those are tried less and less often, up to this.
LONGEST_LOGIN_PAUSE_SECONDS = 300

_IS_IMAP = "settings ->> 'kind' = 'imap'"
_ADD_NEW = text(f"""
    INSERT INTO imap_poll (source)
    SELECT name FROM inbound_source WHERE {_IS_IMAP} AND NOT EXISTS (SELECT FROM imap_poll WHERE source = name)
    ORDER BY name ON CONFLICT DO NOTHING
""")
_CLAIM = text(f"""
    WITH due AS (
        SELECT name, settings, created_at, updated_at FROM imap_poll JOIN inbound_source ON name = source
        WHERE {_IS_IMAP} AND (
            due_at <= now() OR source_updated_at <> updated_at
            OR (:retry_failed AND lease IS NULL AND error_code IS NOT NULL)
        )
        FOR UPDATE OF imap_poll SKIP LOCKED
    )
    UPDATE imap_poll
    SET lease = gen_random_uuid(), due_at = now() + make_interval(secs => :seconds), source_updated_at = updated_at
    FROM due WHERE source = name
    RETURNING source, lease AS id, settings, now() AS started_at, coalesce(polled_at, created_at) AS unread_since
""")
# The timeout ends the transaction of a frozen process, whose lock would otherwise keep every other one out.
_RENEW = text("""
    UPDATE imap_poll SET due_at = now() + make_interval(secs => :seconds)
    FROM inbound_source WHERE name = source AND source = :source AND lease = :id AND source_updated_at = updated_at
    RETURNING set_config('idle_in_transaction_session_timeout', :idle_limit, true)
""")
_RELEASE = text("UPDATE imap_poll SET lease = NULL, due_at = now() WHERE source = :source AND lease = :id")
_SUCCEED = text("""
    UPDATE imap_poll
    SET lease = NULL, due_at = now() + make_interval(secs => :seconds), polled_at = coalesce(:polled_at, polled_at),
        failing_since = NULL, error_code = NULL, error = NULL
    WHERE source = :source AND lease = :id
""")
_FAIL = text("""
    UPDATE imap_poll
    SET lease = NULL, failing_since = coalesce(failing_since, now()), error_code = :code, error = :error,
        due_at = now() + greatest(
            make_interval(secs => :seconds),
            least(now() - coalesce(failing_since, now()), make_interval(secs => :longest))
        )
    WHERE source = :source AND lease = :id
""")


class LeaseLostError(Exception):
    """Another process has taken over, or the entry has been changed or removed."""


@dataclass(frozen=True, slots=True)
class Lease:
    database: Database
    source: str
    id: UUID
    settings: dict[str, Any]
    started_at: datetime
    unread_since: datetime
    """The start of the entry's last complete poll, or else the time when it was added."""

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[AsyncConnection]:
        """Nobody can take over while it is open. It raises `LeaseLostError` if somebody already has."""
        async with self.database.transaction() as connection:
            await self._renew(connection)
            yield connection

    async def renew(self) -> None:
        async with self.database.autocommit() as connection:
            await self._renew(connection)

    async def release(self) -> None:
        """Makes the mailbox due at once, and leaves its state as it is."""
        await self._end(_RELEASE)

    async def succeed(self, pause_seconds: float, *, read_to_end: bool) -> None:
        await self._end(_SUCCEED, seconds=pause_seconds, polled_at=self.started_at if read_to_end else None)

    async def fail(self, error: MailboxError, pause_seconds: float) -> None:
        longest = LONGEST_LOGIN_PAUSE_SECONDS if error.code in ("login", "oauth") else 0
        await self._end(_FAIL, code=error.code, error=str(error), seconds=pause_seconds, longest=longest)

    async def _renew(self, connection: AsyncConnection) -> None:
        values = {"source": self.source, "id": self.id, "seconds": LEASE_SECONDS, "idle_limit": f"{LEASE_SECONDS}s"}
        if not await connection.scalar(_RENEW, values):
            raise LeaseLostError

    async def _end(self, statement: TextClause, **values: object) -> None:
        async with self.database.autocommit() as connection:
            await connection.execute(statement, {"source": self.source, "id": self.id, **values})


async def claim_due(database: Database, *, retry_failed: bool = False) -> list[Lease]:
    """Leases every mailbox that is due, or whose entry has changed."""
    async with database.autocommit() as connection:
        await connection.execute(_ADD_NEW)
        rows = await connection.execute(_CLAIM, {"seconds": LEASE_SECONDS, "retry_failed": retry_failed})
        return [Lease(database, **row._mapping) for row in rows]
