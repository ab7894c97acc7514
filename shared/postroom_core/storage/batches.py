"""The ways in which retention finds its next batch. None of them reads the rows that are too young."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

Remove = Callable[[AsyncConnection, Sequence[int]], Awaitable[None]]

_CUTOFF = "now() - CAST(:keep AS interval)"


class RetentionStep(NamedTuple):
    deleted: int
    more: bool


Batch = Callable[[AsyncConnection, int], Awaitable[RetentionStep]]
"""Deletes at most that many things."""


def older_than(table: str, moment: str, keep: timedelta, condition: str = "true") -> Batch:
    """For a table that is small, or has an index on `moment`."""
    statement = text(f"""
        DELETE FROM {table} WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM {table} WHERE {moment} < {_CUTOFF} AND {condition}
            ORDER BY {moment} LIMIT :limit FOR UPDATE SKIP LOCKED
        ))
    """)

    async def run(connection: AsyncConnection, limit: int) -> RetentionStep:
        deleted = (await connection.execute(statement, {"keep": keep, "limit": limit})).rowcount
        return RetentionStep(deleted, deleted == limit)

    return run


def oldest_rows(table: str, keep: timedelta) -> Batch:
    """For a table whose ids rise with `created_at`, which then needs no index."""
    statement = text(f"""
        DELETE FROM {table} WHERE id = ANY (ARRAY(
            SELECT id FROM (SELECT id, created_at FROM {table} ORDER BY id LIMIT :limit) AS oldest
            WHERE created_at < {_CUTOFF}
        ))
    """)

    async def run(connection: AsyncConnection, limit: int) -> RetentionStep:
        deleted = (await connection.execute(statement, {"keep": keep, "limit": limit})).rowcount
        return RetentionStep(deleted, deleted > 0)

    return run


@dataclass(slots=True)
class FinishedRows:
    """For rows that go some time after their delivery has finished.

    A pass walks the ids upwards, stepping over deliveries that are unfinished or finished late, until it meets one
    that was created after the cutoff. The next pass starts from the bottom, so nothing is remembered for long.
    """

    table: str
    id: str
    keep: timedelta
    remove: Remove
    condition: str = "true"
    held: str = "false"
    """Of the row and its delivery: what stays however long ago it finished."""
    _after: int = 0

    async def __call__(self, connection: AsyncConnection, limit: int) -> RetentionStep:
        walk = text(f"""
            SELECT {self.id} AS id, (SELECT created_at < {_CUTOFF} FROM delivery WHERE id = own.{self.id}) AS old
            FROM {self.table} AS own WHERE {self.id} > :after AND {self.condition} ORDER BY {self.id} LIMIT :limit
        """)
        # It locks the delivery and the row, which a replay does in the other order: one sees what the other did.
        lock = text(f"""
            SELECT delivery.id FROM delivery JOIN {self.table} AS own ON own.{self.id} = delivery.id
            WHERE delivery.id = ANY (:ids) AND own.{self.id} = ANY (:ids) AND (finished_at < {_CUTOFF}) IS TRUE
              AND NOT ({self.held})
            FOR UPDATE SKIP LOCKED
        """)
        after, self._after = self._after, 0
        rows = (await connection.execute(walk, {"after": after, "keep": self.keep, "limit": limit})).all()
        old = [row.id for row in rows if row.old]
        due = (await connection.scalars(lock, {"ids": old, "keep": self.keep})).all() if old else []
        if due:
            await self.remove(connection, due)
        more = len(rows) == limit and bool(old)
        if more:
            self._after = rows[-1].id
        return RetentionStep(len(due), more)
