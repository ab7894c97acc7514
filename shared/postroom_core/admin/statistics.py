"""Counts the mail that was sent lately, its outcomes, and the mail that is waiting."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

from pydantic import BaseModel, Field
from sqlalchemy import Text, column, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.callers import Caller, Permission
from postroom_core.access.visibility import Visibility
from postroom_core.accounts.account import EMAIL
from postroom_core.admin.operation import Reach, requires
from postroom_core.broker.topology import WEBHOOK_INBOX_CHANNEL
from postroom_core.delivery.queues import QUEUE_HEADS
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions.tenancy import View
from postroom_core.tenants.scope import Tenants, in_tenants
from postroom_schema.tables.suppressions import IS_LIFTED

HOURS = 7 * 24
SUPPRESSION_DAYS = 14
COUNTED_UP_TO = 10_000
COUNT_EVERY_SECONDS = 60


class Totals(BaseModel, frozen=True):
    since: datetime = Field(description="The period starts on a whole hour, and includes the current hour.")
    sent: int = Field(description="Messages that a provider accepted.")
    delivered: int = Field(description="Like `complained`, it counts providers' reports, one for each recipient.")
    bounced: int = Field(
        description="Recipients, whether a provider reported the bounce or refused the address at once."
    )
    complained: int
    dead_letters: int = Field(description="Dead letters that have not been replayed since.")


class Count(BaseModel, frozen=True):
    start: datetime
    count: int


class Backlog(BaseModel, frozen=True):
    """Each count stops at 10,000."""

    due: int = Field(description="Messages that are due and that no dispatcher has claimed.")
    oldest_due_at: datetime | None
    oldest_due_id: str | None
    dead_letters: int = Field(description="Dead letters of email, of any age.")
    other_dead_letters: int = Field(description="Dead letters of every other channel.")
    parked: int


class Statistics(BaseModel, frozen=True):
    at: datetime
    last_24_hours: Totals
    last_7_days: Totals
    sent_per_hour: list[Count] = Field(description="It covers seven days, oldest first.")
    suppressions_per_day: list[Count] = Field(
        description="It covers 14 UTC days, oldest first, without lifted ones. "
        "A tenant's count leaves out the hard bounces that all tenants share."
    )
    backlog: Backlog


_NOW = text("SELECT now(), date_trunc('hour', now(), 'UTC'), date_trunc('day', now(), 'UTC')")
# In these statements, {own} stands for the condition that keeps a table's rows to the caller's tenants.
_DEAD_LETTERS = """
    SELECT 'DEAD_LETTER', date_trunc('hour', finished_at, 'UTC'), count(*) FROM delivery
    WHERE channel = 'email' AND state = 'DEAD_LETTER' AND finished_at >= :since AND {own} GROUP BY 2
"""
_SUPPRESSIONS = f"""
    SELECT start, (SELECT count(*) FROM suppression
                   WHERE created_at >= start AND created_at < start + interval '24h' AND {{own}})
        -- Lifted ones are subtracted afterwards, so that the larger count reads only an index.
        - (SELECT count(*) FROM suppression
           WHERE {IS_LIFTED} AND expires_at >= start AND expires_at < start + interval '24h' AND {{own}})
    FROM unnest(CAST(:days AS timestamptz[])) AS start ORDER BY start
"""
_DUE_IN_QUEUE = """
    SELECT id, due_at, due_since FROM delivery
    WHERE state = 'WAITING' AND channel = queue.channel AND destination = queue.destination
      AND priority = queue.priority AND queued_by = queue.queued_by AND due_at <= now() AND {own}
    ORDER BY due_at, id
"""
_BACKLOG = f"""
    WITH RECURSIVE {QUEUE_HEADS}, queue AS (SELECT * FROM queue_head WHERE channel = 'email' AND due_at <= now()),
    oldest AS (
        SELECT least(due_since, head.due_at) AS at, id FROM queue, LATERAL ({_DUE_IN_QUEUE} LIMIT 1) AS head
        ORDER BY 1, 2 LIMIT 1
    )
    SELECT (SELECT count(*) FROM (
                SELECT FROM queue, LATERAL ({_DUE_IN_QUEUE} LIMIT {COUNTED_UP_TO}) AS own LIMIT {COUNTED_UP_TO}
           ) AS due) AS due,
           (SELECT at FROM oldest) AS oldest_due_at, (SELECT CAST(id AS text) FROM oldest) AS oldest_due_id,
           (SELECT count(*) FROM (
                SELECT FROM delivery WHERE channel = 'email' AND state = 'DEAD_LETTER' AND {{own}} LIMIT {COUNTED_UP_TO}
           ) AS dead) AS dead_letters,
           (SELECT count(*) FROM (
                SELECT FROM delivery WHERE channel <> ALL (:not_other) AND state = 'DEAD_LETTER' AND {{own}}
                LIMIT {COUNTED_UP_TO}
           ) AS dead) AS other_dead_letters,
           (SELECT count(*) FROM (SELECT FROM parked_command WHERE {{own}} LIMIT {COUNTED_UP_TO}) AS kept) AS parked
"""

# Sent mail is counted once for each past minute, so that the statistics need not read every delivery.
_KEPT = "now() - interval '8 days'"
_UNCOUNTED = f"""
    channel = 'email' AND state = 'SENT'
    AND finished_at >= (SELECT greatest(max(minute) + interval '1 minute', {_KEPT}) FROM email_sent_count)
"""

# A transaction stamps its rows when it begins, so the last two minutes are not counted: rows may still commit.
# Replicas that race count the same minutes, and only the one that stores a minute adds it to the tenants' hours.
_COUNT_SENT = text(f"""
    WITH forgotten AS (DELETE FROM email_sent_count WHERE minute < {_KEPT} - interval '1 hour'),
    found AS (
        SELECT tenant, date_trunc('minute', finished_at) AS minute, count(*) AS sent FROM delivery
        WHERE {_UNCOUNTED} AND finished_at < (
            SELECT date_trunc('minute', least(min(finished_at) + interval '1 hour', now() - interval '2 minutes'))
            FROM delivery WHERE {_UNCOUNTED}
        )
        GROUP BY 1, 2
    ), stored AS (
        INSERT INTO email_sent_count (minute, sent) SELECT minute, sum(sent) FROM found GROUP BY 1 ORDER BY 1
        ON CONFLICT DO NOTHING RETURNING minute
    )
    INSERT INTO email_tenant_count AS counted (tenant, hour, type, total)
    SELECT tenant, date_trunc('hour', minute, 'UTC'), 'SENT', sum(sent) FROM found JOIN stored USING (minute)
    GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (tenant, hour, type) DO UPDATE SET total = counted.total + excluded.total
""")

_COUNTED_FOR_ALL = """
    SELECT 'SENT', minute, sent FROM email_sent_count
    UNION ALL
    SELECT type, hour, events FROM email_event_count WHERE hour >= :since
"""
_COUNTED_FOR_TENANTS = "SELECT type, hour, total FROM email_tenant_count WHERE hour >= :since AND {own}"


def _by_hour(tenants: Tenants) -> str:
    """One statement reads the counted and the uncounted mail, so that none is in both."""
    return f"""
        SELECT type, date_trunc('hour', moment, 'UTC'), CAST(sum(total) AS bigint) FROM (
            {_COUNTED_FOR_ALL if tenants is None else _COUNTED_FOR_TENANTS}
            UNION ALL
            SELECT 'SENT', finished_at, count(*) FROM delivery WHERE {_UNCOUNTED} AND {{own}} GROUP BY 2
            UNION ALL
            {_DEAD_LETTERS}
        ) AS counted (type, moment, total)
        GROUP BY 1, 2
    """


async def count_sent(connection: AsyncConnection) -> bool:
    """Counts up to an hour's mail, and returns whether there was any."""
    return (await connection.execute(_COUNT_SENT)).rowcount > 0


async def keep_counting(runtime: Runtime) -> None:
    """The statistics are correct without this loop. It only keeps them fast."""

    async def run_once() -> bool:
        async with runtime.database.autocommit() as connection:
            return await count_sent(connection)

    await repeat("statistics", run_once, COUNT_EVERY_SECONDS, runtime.stopping)


async def read_statistics(connection: AsyncConnection, visible: Visibility) -> Statistics:
    own = in_tenants(column("tenant", Text), visible.tenants).compile(
        dialect=connection.dialect, compile_kwargs={"literal_binds": True}
    )
    now, this_hour, today = (await connection.execute(_NOW)).one()
    hours = [this_hour - timedelta(hours=back) for back in reversed(range(HOURS))]
    days = [today - timedelta(days=back) for back in reversed(range(SUPPRESSION_DAYS))]
    by_hour: dict[str, dict[datetime, int]] = defaultdict(dict)
    counts = await connection.execute(text(_by_hour(visible.tenants).format(own=own)), {"since": hours[0]})
    for kind, hour, count in counts:
        by_hour[kind][hour] = count
    listed = View(visible.tenants)
    suppressions = await connection.execute(text(_SUPPRESSIONS.format(own=listed.own)), {"days": days, **listed.values})
    # A provider's post is stored under the default tenant, but may concern any.
    not_other = [EMAIL] if visible.tenants is None else [EMAIL, WEBHOOK_INBOX_CHANNEL]
    backlog = await connection.execute(text(_BACKLOG.format(own=own)), {"not_other": not_other})
    return Statistics(
        at=now,
        last_24_hours=_totals(by_hour, hours[-24]),
        last_7_days=_totals(by_hour, hours[0]),
        sent_per_hour=[Count(start=hour, count=by_hour["SENT"].get(hour, 0)) for hour in hours],
        suppressions_per_day=[Count(start=day, count=count) for day, count in suppressions],
        backlog=Backlog.model_validate(backlog.mappings().one()),
    )


def _totals(by_hour: Mapping[str, Mapping[datetime, int]], since: datetime) -> Totals:
    def total(kind: str) -> int:
        return sum(count for hour, count in by_hour.get(kind, {}).items() if hour >= since)

    return Totals(
        since=since,
        sent=total("SENT"),
        delivered=total("DELIVERED"),
        bounced=total("BOUNCED"),
        complained=total("COMPLAINED"),
        dead_letters=total("DEAD_LETTER"),
    )


@requires(Permission.VIEW, to="read statistics", reach=Reach.TENANTS)
async def read(runtime: Runtime, caller: Caller) -> Statistics:
    async with runtime.database.autocommit() as connection:
        return await read_statistics(connection, caller.visibility)
