"""Records how far a folder has been read. Every change is fenced by the lease."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Self

from sqlalchemy import delete, func, literal, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.inbound.arrivals import Arrival, store_arrival
from postroom_core.runtime.keyring import KeyRing
from postroom_inbound.imap.connection import MailboxError
from postroom_inbound.imap.leases import Lease
from postroom_schema.tables.imap import imap_cursor, imap_poll, imap_stored_mail
from postroom_schema.tables.imap import imap_pending_mail as pending


@dataclass(frozen=True, slots=True)
class Position:
    uid_validity: int
    last_uid: int
    starts_at: datetime


async def read_position(lease: Lease, mailbox: bytes) -> Position | None:
    columns = select(imap_cursor.c.uid_validity, imap_cursor.c.last_uid, imap_cursor.c.starts_at)
    async with lease.database.autocommit() as connection:
        row = (await connection.execute(columns.filter_by(mailbox=mailbox))).first()
    return Position(*row) if row else None


class Cursor:
    def __init__(self, lease: Lease, mailbox: bytes, position: Position) -> None:
        self._lease = lease
        self._mailbox = mailbox
        self.position = position

    @classmethod
    async def open(cls, lease: Lease, mailbox: bytes, position: Position) -> Self:
        """Takes the stored position, or the first one of a new cursor."""
        new = insert(imap_cursor).values(mailbox=mailbox, **asdict(position))
        async with lease.transaction() as connection:
            await connection.execute(new.on_conflict_do_update(imap_cursor.primary_key, set_={"used_at": func.now()}))
            previous = await connection.scalar(select(imap_poll.c.mailbox).filter_by(source=lease.source))
            if previous != mailbox:
                # An edited entry may name the same mail in another way, as with a second name for its host.
                hashes = select(literal(mailbox), imap_stored_mail.c.sha256).filter_by(mailbox=previous)
                copy = insert(imap_stored_mail).from_select(["mailbox", "sha256"], hashes)
                await connection.execute(copy.on_conflict_do_nothing())
                await connection.execute(update(imap_poll).filter_by(source=lease.source).values(mailbox=mailbox))
        return cls(lease, mailbox, position)

    async def restart(self, uid_validity: int, starts_at: datetime) -> None:
        """Goes back to the first mail. The pending UIDs are dropped, because they may now be those of other mail."""
        async with self._moving_to(Position(uid_validity, 0, starts_at)) as connection:
            await connection.execute(delete(pending).filter_by(mailbox=self._mailbox))

    async def store(self, keyring: KeyRing, uid: int, arrival: Arrival, *, clear_away: bool) -> bool:
        """Commits the mail and the cursor together. Returns False if the mail was stored before."""
        remember = insert(imap_stored_mail).values(mailbox=self._mailbox, sha256=arrival.mail_id)
        async with self._passing(uid) as connection:
            if is_new := bool((await connection.execute(remember.on_conflict_do_nothing())).rowcount):
                await store_arrival(connection, keyring, arrival)
            if clear_away:
                await connection.execute(insert(pending).values(mailbox=self._mailbox, uid=uid, stored=True))
        return is_new

    async def skip(self, uid: int) -> None:
        async with self._passing(uid):
            pass

    async def postpone(self, uid: int, failures: int, wait: timedelta) -> None:
        async with self._passing(uid) as connection:
            row = {"mailbox": self._mailbox, "uid": uid, "failures": failures, "due_at": func.now() + wait}
            await connection.execute(insert(pending).values(row))

    async def list_due(self, *, stored: bool, limit: int) -> dict[int, int]:
        """Returns the number of failed fetches for each pending UID that is due."""
        due = select(pending.c.uid, pending.c.failures).filter_by(mailbox=self._mailbox, stored=stored)
        due = due.where(pending.c.due_at <= func.now()).order_by(pending.c.due_at, pending.c.uid).limit(limit)
        async with self._transaction() as connection:
            return {row.uid: row.failures for row in await connection.execute(due)}

    async def count_postponed(self) -> int:
        count = select(func.count()).select_from(pending).filter_by(mailbox=self._mailbox, stored=False)
        async with self._lease.database.autocommit() as connection:
            return (await connection.execute(count)).scalar_one()

    async def finish(self, uids: Sequence[int]) -> None:
        async with self._transaction() as connection:
            await connection.execute(delete(pending).filter_by(mailbox=self._mailbox).where(pending.c.uid.in_(uids)))

    @asynccontextmanager
    async def _passing(self, uid: int) -> AsyncIterator[AsyncConnection]:
        is_retry = uid <= self.position.last_uid
        async with self._moving_to(self.position if is_retry else replace(self.position, last_uid=uid)) as connection:
            if is_retry:
                await connection.execute(delete(pending).filter_by(mailbox=self._mailbox, uid=uid))
            yield connection

    def _transaction(self) -> AbstractAsyncContextManager[AsyncConnection]:
        return self._moving_to(self.position)

    @asynccontextmanager
    async def _moving_to(self, position: Position) -> AsyncIterator[AsyncConnection]:
        # The lease is the entry's. Two entries can reach one folder through different variables, hence this guard.
        unless_moved = update(imap_cursor).filter_by(mailbox=self._mailbox, **asdict(self.position))
        async with self._lease.transaction() as connection:
            if not (await connection.execute(unless_moved.values(asdict(position)))).rowcount:
                raise MailboxError("conflict", "another entry of `inbound` reads the same folder")
            yield connection
        self.position = position
