"""What is waiting on every channel, by producer."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

# A delivery that its account keeps putting off has a `due_at` in the future, and is late all the same.
_WAITING = text("""
    SELECT channel, lane, queued_by, count(*), count(held_due_at), count(late_since), min(late_since),
           CAST(greatest(extract(epoch FROM now() - min(late_since)), 0) AS float8)
    FROM (
        SELECT channel, lane, queued_by, held_due_at,
               CASE WHEN due_at <= now() OR due_since IS NOT NULL THEN least(due_since, due_at) END AS late_since
        FROM delivery WHERE state = 'WAITING'
    ) AS waiting
    GROUP BY channel, lane, queued_by
""")


class WaitingGroup(NamedTuple):
    channel: str
    lane: str
    producer: str
    """Empty for Postroom's own work."""
    waiting: int
    """This includes what is scheduled for later."""
    over_quota: int
    due: int
    oldest_due_at: datetime | None
    oldest_due_seconds: float


async def read_waiting(connection: AsyncConnection) -> list[WaitingGroup]:
    return [WaitingGroup(*row) for row in await connection.execute(_WAITING)]
