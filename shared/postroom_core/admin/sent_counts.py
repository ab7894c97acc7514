"""Keeps a count of the sent mail for each past minute, so that the statistics need not read every delivery."""

from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime

COUNT_EVERY_SECONDS = 60

_KEPT = "now() - interval '8 days'"
_UNCOUNTED = f"""
    channel = 'email' AND state = 'SENT'
    AND finished_at >= (SELECT greatest(max(minute) + interval '1 minute', {_KEPT}) FROM email_sent_count)
"""

# A transaction stamps its rows when it begins, so the last two minutes are not counted: rows may still commit.
# Replicas that race count the same minutes and get the same numbers.
_COUNT = text(f"""
    WITH forgotten AS (DELETE FROM email_sent_count WHERE minute < {_KEPT} - interval '1 hour')
    INSERT INTO email_sent_count (minute, sent)
    SELECT date_trunc('minute', finished_at), count(*) FROM delivery
    WHERE {_UNCOUNTED} AND finished_at < (
        SELECT date_trunc('minute', least(min(finished_at) + interval '1 hour', now() - interval '2 minutes'))
        FROM delivery WHERE {_UNCOUNTED}
    )
    GROUP BY 1 ORDER BY 1
    ON CONFLICT DO NOTHING
""")

_BY_HOUR = text(f"""
    SELECT date_trunc('hour', moment, 'UTC'), CAST(sum(sent) AS bigint) FROM (
        SELECT minute AS moment, sent FROM email_sent_count
        UNION ALL
        SELECT finished_at, count(*) FROM delivery WHERE {_UNCOUNTED} GROUP BY 1
    ) AS counted
    GROUP BY 1
""")


async def count_sent(connection: AsyncConnection) -> bool:
    """Counts up to an hour's mail, and returns whether there was any."""
    return (await connection.execute(_COUNT)).rowcount > 0


async def keep_counting(runtime: Runtime) -> None:
    """The statistics are correct without this loop. It only keeps them fast."""

    async def run_once() -> bool:
        async with runtime.database.autocommit() as connection:
            return await count_sent(connection)

    await repeat("statistics", run_once, COUNT_EVERY_SECONDS, runtime.stopping)


async def sent_by_hour(connection: AsyncConnection) -> dict[datetime, int]:
    """The counts cover at least the last seven days."""
    return dict((await connection.execute(_BY_HOUR)).all())
