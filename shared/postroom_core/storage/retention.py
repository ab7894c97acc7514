"""The retention settings, and the rules that delete rows after a period. No rule reads rows that are too young."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator
from sqlalchemy import Table, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.settings import Seconds, Settings
from postroom_core.storage.deletion import delete_deliveries, in_small_batches

_LONGEST = timedelta(days=36_500)
_CUTOFF = "now() - CAST(:keep AS interval)"


def _counted_in(unit: str) -> BeforeValidator:
    def read(value: str) -> timedelta | None:
        if value.lower() == "forever":
            return None
        try:
            period = timedelta(**{unit: float(value)})
        except (ValueError, OverflowError):
            period = timedelta()
        # In other programs 0 often means "no limit". Reading it as "at once" would delete everything.
        if not timedelta() < period <= _LONGEST:
            raise ValueError(f"it must be a number of {unit} above 0 and within 100 years, or `forever`")
        return period

    return BeforeValidator(read)


Days = Annotated[timedelta | None, _counted_in("days")]
Hours = Annotated[timedelta | None, _counted_in("hours")]


class RetentionSettings(Settings, frozen=True):
    """A period of None means for ever."""

    keep_bodies_days: Days = timedelta(days=30)
    # This is an hour short of a day, so that the next pass still deletes the body within one.
    keep_security_bodies_hours: Hours = timedelta(hours=23)
    keep_messages_days: Days = None
    keep_idempotency_keys_days: Days = timedelta(days=90)
    keep_inbox_payloads_days: Days = timedelta(days=30)
    keep_inbox_days: Days = timedelta(days=90)
    keep_status_events_days: Days = timedelta(days=30)
    keep_refusals_days: Days = timedelta(days=30)
    # This is seven years. HIPAA asks for six.
    keep_audit_days: Days = timedelta(days=2557)
    retention_every_seconds: Seconds = 300


class BatchResult(NamedTuple):
    deleted: int
    more: bool


Batch = Callable[[AsyncConnection, int], Awaitable[BatchResult]]
"""Deletes at most the given number of rows."""


@dataclass(frozen=True)
class ForPeriod:
    """Keeps rows for a fixed `period`, or for that of the setting which it names. Logs and metrics show `job`."""

    period: timedelta | str
    _: KW_ONLY
    job: str
    at_least: timedelta = timedelta()

    def keep(self, settings: RetentionSettings) -> timedelta | None:
        period: timedelta | None = getattr(settings, self.period) if isinstance(self.period, str) else self.period
        return None if period is None else max(period, self.at_least)

    def batch(self, table: Table, keep: timedelta) -> Batch:
        raise NotImplementedError


@dataclass(frozen=True)
class After(ForPeriod):
    """Counts the period from the time in `column`, which needs an index unless the table is small."""

    column: str
    where: str = "true"

    def batch(self, table: Table, keep: timedelta) -> Batch:
        statement = text(f"""
            DELETE FROM {table.name} WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM {table.name} WHERE {self.column} < {_CUTOFF} AND {self.where}
                ORDER BY {self.column} LIMIT :limit FOR UPDATE SKIP LOCKED
            ))
        """)

        async def run(connection: AsyncConnection, limit: int) -> BatchResult:
            deleted = (await connection.execute(statement, {"keep": keep, "limit": limit})).rowcount
            return BatchResult(deleted, deleted == limit)

        return run


class AfterCreation(ForPeriod):
    """Counts the period from `created_at`. The table's ids must rise with that column, which then needs no index."""

    def batch(self, table: Table, keep: timedelta) -> Batch:
        statement = text(f"""
            DELETE FROM {table.name} WHERE id = ANY (ARRAY(
                SELECT id FROM (SELECT id, created_at FROM {table.name} ORDER BY id LIMIT :limit) AS oldest
                WHERE created_at < {_CUTOFF}
            ))
        """)

        async def run(connection: AsyncConnection, limit: int) -> BatchResult:
            deleted = (await connection.execute(statement, {"keep": keep, "limit": limit})).rowcount
            return BatchResult(deleted, deleted > 0)

        return run


@dataclass(frozen=True)
class AfterDelivery(ForPeriod):
    """Counts the period from the end of the delivery whose id is the row's primary key.

    A pass walks the ids upwards and steps over deliveries that are unfinished or finished late. It stops at the first
    one that was created after the cutoff, and the next pass starts from the lowest id again.
    """

    delete: Callable[[AsyncConnection, Sequence[int]], Awaitable[None]] = delete_deliveries
    where: str = "true"
    unless: str = "false"
    """A row stays, however old it is, while this condition on it and its delivery holds."""

    def batch(self, table: Table, keep: timedelta) -> Batch:
        (id,), resume_after = table.primary_key.columns.keys(), 0
        walk = text(f"""
            SELECT {id} AS id, (SELECT created_at < {_CUTOFF} FROM delivery WHERE id = own.{id}) AS old
            FROM {table.name} AS own WHERE {id} > :after AND {self.where} ORDER BY {id} LIMIT :limit
        """)
        # A replay locks the same two rows, so whichever comes second sees what the other did.
        lock = text(f"""
            SELECT delivery.id FROM delivery JOIN {table.name} AS own ON own.{id} = delivery.id
            WHERE delivery.id = ANY (:ids) AND own.{id} = ANY (:ids) AND (finished_at < {_CUTOFF}) IS TRUE
              AND NOT ({self.unless})
            FOR UPDATE SKIP LOCKED
        """)

        async def run(connection: AsyncConnection, limit: int) -> BatchResult:
            nonlocal resume_after
            after, resume_after = resume_after, 0
            rows = (await connection.execute(walk, {"after": after, "keep": keep, "limit": limit})).all()
            old = [row.id for row in rows if row.old]
            due = (await connection.scalars(lock, {"ids": old, "keep": keep})).all() if old else []
            if due:
                await self.delete(connection, due)
            if more := len(rows) == limit and bool(old):
                resume_after = rows[-1].id
            return BatchResult(len(due), more)

        return run


@dataclass(frozen=True)
class AfterDecision(ForPeriod):
    """Counts the period from when the received mail with the row's id was routed, rejected or left to an operator.

    A pass walks the ids as `AfterDelivery` does. A mail stays while the inbox processor has yet to try it.
    """

    delete: Callable[[AsyncConnection, Sequence[int]], Awaitable[None]]
    where: str = "true"
    # This gets a mail that waits for an operator over a long weekend, however short the period is.
    undecided_at_least: timedelta = timedelta(days=7)

    def batch(self, table: Table, keep: timedelta) -> Batch:
        resume_after = 0
        walk = text(f"""
            SELECT id, (SELECT received_at < {_CUTOFF} FROM inbound_message WHERE id = own.id) AS old
            FROM {table.name} AS own WHERE id > :after AND {self.where} ORDER BY id LIMIT :limit
        """)
        # An operator who routes the mail locks it too, so whichever comes second sees what the other did.
        lock = text(f"""
            SELECT mail.id, size FROM inbound_message AS mail LEFT JOIN delivery AS entry ON entry.id = mail.id
            WHERE mail.id = ANY (:ids) AND (entry.id IS NULL OR entry.finished_at IS NOT NULL)
              AND coalesce(decided_at, entry.finished_at, received_at) < CASE
                  WHEN decided_at IS NULL THEN now() - CAST(:undecided AS interval) ELSE {_CUTOFF}
              END
            ORDER BY mail.id FOR UPDATE OF mail SKIP LOCKED
        """)
        periods = {"keep": keep, "undecided": max(keep, self.undecided_at_least)}

        async def run(connection: AsyncConnection, limit: int) -> BatchResult:
            nonlocal resume_after
            after, resume_after = resume_after, 0
            rows = (await connection.execute(walk, {"after": after, "keep": keep, "limit": limit})).all()
            old = [row.id for row in rows if row.old]
            due = (await connection.execute(lock, {"ids": old, **periods})).all() if old else []
            if ids := next(in_small_batches(due, limit), []):
                await self.delete(connection, ids)
            if len(ids) < len(due):
                resume_after = ids[-1]
            elif len(rows) == limit and old:
                resume_after = rows[-1].id
            return BatchResult(len(ids), more=resume_after > 0)

        return run
