"""Measures what is waiting, for alerts and autoscaling."""

from prometheus_client import Gauge
from sqlalchemy import text

from postroom.choices import Lane
from postroom.database import Database
from postroom.email.provider_store import EMAIL_CHANNEL

MEASURE_SECONDS = 5.0

BACKLOG = Gauge("postroom_backlog", "Deliveries that are due and not yet claimed", ["channel", "lane"])
OLDEST_DUE = Gauge("postroom_oldest_due_seconds", "How long the oldest of them has been due", ["channel", "lane"])

_DUE = text("""
    SELECT channel, lane, count(*), CAST(extract(epoch FROM now() - min(due_at)) AS float8) FROM delivery
    WHERE state = 'WAITING' AND due_at <= now() GROUP BY channel, lane
""")


class Backlog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._seen: set[tuple[str, str]] = {(EMAIL_CHANNEL, lane) for lane in Lane}

    async def run_once(self) -> None:
        async with self._database.autocommit() as connection:
            found = {(channel, lane): rest for channel, lane, *rest in (await connection.execute(_DUE)).all()}
        self._seen |= found.keys()
        for line in self._seen:
            count, age = found.get(line, (0, 0))
            BACKLOG.labels(*line).set(count)
            OLDEST_DUE.labels(*line).set(age)
