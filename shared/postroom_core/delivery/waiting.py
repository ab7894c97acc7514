"""Reads what is due. A line is the waiting deliveries of one channel, destination, priority and producer."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.health import PRODUCERS
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.routing import Candidate
from postroom_core.delivery.traits import Traits

# The relay gets this long to announce a delivery before a dispatcher fetches it by itself.
RELAY_SECONDS = 0.5
SMALLEST_SHARE = 10
PROBE_REACH = 2000


class Due(NamedTuple):
    """A hint that a delivery can be claimed. Only the claim knows."""

    channel: str
    destination: str
    priority: int
    producer: str
    id: int
    attempt: int
    size: int = 0
    delayed: bool = False
    """An account has held it or passed it on, so its own destination may not be the one to take it."""


DUE_COLUMNS = "channel, destination, priority, queued_by, id, attempt, size_bytes, due_since IS NOT NULL"

# The first row of each line. The recursion hops along the index without reading the rows between.
LINE_HEADS = """
    hop AS (
        (SELECT channel, destination, priority, queued_by, due_at FROM delivery
         WHERE state = 'WAITING' ORDER BY 1, 2, 3, 4, 5 LIMIT 1)
        UNION ALL
        SELECT following.* FROM hop, LATERAL (
            SELECT channel, destination, priority, queued_by, due_at FROM delivery
            WHERE state = 'WAITING' AND (channel, destination, priority, queued_by)
                                      > (hop.channel, hop.destination, hop.priority, hop.queued_by)
            ORDER BY 1, 2, 3, 4, 5 LIMIT 1
        ) AS following
    )
"""
# Producers share their priority's window, so the work does not grow with their number, and none hides another.
DUE_LINES = f"""
    {LINE_HEADS}, line AS (
        SELECT *, count(*) OVER (PARTITION BY channel, destination, priority) AS producers FROM hop
        WHERE due_at <= now() AND NOT EXISTS (
            SELECT FROM destination_health AS stop
            WHERE paused AND (stop.channel = hop.channel AND name = destination
                              OR stop.channel = '{PRODUCERS}' AND name = queued_by)
        )
    )
"""


def line_end(window: str, direction: str = "ASC") -> str:
    """A lateral subquery for the line's share of `window`. The inner limit is what keeps the plan on the index."""
    return f"""(
        SELECT * FROM (
            SELECT * FROM delivery
            WHERE state = 'WAITING' AND channel = line.channel AND destination = line.destination
              AND priority = line.priority AND queued_by = line.queued_by AND due_at <= now()
            ORDER BY due_at {direction}, id {direction} LIMIT {window}
        ) AS whole_window LIMIT greatest({window} / line.producers, {SMALLEST_SHARE})
    )"""


_WAITING_LINES = text(f"""
    WITH RECURSIVE {DUE_LINES}
    SELECT channel, destination, array_agg(DISTINCT priority) FROM line
    WHERE due_at < now() - make_interval(secs => {RELAY_SECONDS}) GROUP BY 1, 2
""")


async def find_lingering(connection: AsyncConnection) -> Sequence[tuple[str, str, list[int]]]:
    """Each channel and destination, with its priorities, at which something has been due for a while."""
    return [(channel, name, priorities) for channel, name, priorities in await connection.execute(_WAITING_LINES)]


_OF_DESTINATION = "line.channel = :channel AND line.destination = :name AND line.priority = ANY (:priorities)"
_HEADS = text(f"""
    WITH RECURSIVE {DUE_LINES}
    SELECT {DUE_COLUMNS}, CAST(extract(epoch FROM now() - wake_at) AS float8)
                          - CASE WHEN wake_at <= due_at THEN {RELAY_SECONDS} ELSE 0 END
    FROM (SELECT head.* FROM line, LATERAL {line_end(":window")} AS head WHERE {_OF_DESTINATION}) AS heads
    ORDER BY due_at, id
""")


async def find_heads(
    connection: AsyncConnection, channel: str, name: str, priorities: Collection[int], window: int
) -> list[tuple[Due, float]]:
    """The first deliveries of each line, with the seconds by which the relay's hint for each is overdue."""
    values = {"channel": channel, "name": name, "priorities": list(priorities), "window": window}
    return [(Due(*row[:-1]), row[-1]) for row in (await connection.execute(_HEADS, values)).all()]


# Both ends of each line, since new mail must not wait until a stubborn backlog has been tried.
_PROBES = text(f"""
    WITH RECURSIVE {DUE_LINES}, failed AS MATERIALIZED (
        SELECT array_agg(CAST(failure -> 'traits' ->> 0 AS int)) AS senders,
               array_agg(CAST(failure -> 'traits' ->> 1 AS int)) AS domains,
               array_agg(CAST(failure -> 'traits' ->> 2 AS int)) AS recipients
        FROM destination_health, jsonb_array_elements(failures) AS failure WHERE channel = :channel AND name = :name
    )
    SELECT DISTINCT ON (priority) {DUE_COLUMNS} FROM failed, (
        SELECT near.* FROM line, LATERAL (
            {line_end(str(PROBE_REACH))} UNION ALL {line_end(str(PROBE_REACH), "DESC")}
        ) AS near WHERE {_OF_DESTINATION}
    ) AS ends
    ORDER BY priority, attempt > 0 AND due_since IS NOT NULL, attempt,
             num_nonnulls(array_position(senders, sender_hash), array_position(domains, domain_hash),
                          array_position(recipients, recipient_hash)),
             id DESC
""")


async def find_probes(connection: AsyncConnection, channel: str, name: str, priorities: Collection[int]) -> list[Due]:
    """For each priority, a fresh delivery with the fewest attempts that is least like those that failed."""
    rows = await connection.execute(_PROBES, {"channel": channel, "name": name, "priorities": list(priorities)})
    return [Due(*row) for row in rows]


_CANDIDATES = text("""
    SELECT id, destination, priority, coalesce(failed_through, '{}'), attempt,
           CAST(extract(epoch FROM now() - due_at) AS float8), due_since IS NOT NULL,
           sender_hash, domain_hash, recipient_hash
    FROM delivery WHERE id = ANY (:ids)
""")


async def read_candidates(connection: AsyncConnection, ids: Collection[int]) -> dict[int, Candidate]:
    """Without their `carriers`, which only the channel knows."""
    rows = await connection.execute(_CANDIDATES, {"ids": list(ids)})
    return {
        id: Candidate(name, Priority(priority), None, tuple(passed), attempts, due_seconds, Traits(*traits), delayed)
        for id, name, priority, passed, attempts, due_seconds, delayed, *traits in rows
    }


OVER_QUOTA = "state = 'WAITING' AND held_due_at IS NOT NULL"
_COUNT_OVER_QUOTA = text(f"""
    SELECT level, (SELECT count(*) FROM (
        SELECT FROM delivery WHERE {OVER_QUOTA} AND queued_by = :producer AND priority = level LIMIT :most
    ) AS held)
    FROM generate_series({min(Priority):d}, {max(Priority):d}) AS level
""")
_PRODUCERS_OVER_QUOTA = text(f"""
    WITH RECURSIVE hop (name) AS (
        SELECT min(queued_by) FROM delivery WHERE {OVER_QUOTA}
        UNION ALL
        SELECT (SELECT min(queued_by) FROM delivery WHERE {OVER_QUOTA} AND queued_by > name)
        FROM hop WHERE name IS NOT NULL
    )
    SELECT name FROM hop WHERE name IS NOT NULL
""")


async def count_over_quota(connection: AsyncConnection, producer: str, most: int) -> dict[int, int]:
    """By priority. Each count stops at `most`."""
    return dict((await connection.execute(_COUNT_OVER_QUOTA, {"producer": producer, "most": most})).all())


async def find_producers_over_quota(connection: AsyncConnection) -> Sequence[str]:
    return (await connection.scalars(_PRODUCERS_OVER_QUOTA)).all()
