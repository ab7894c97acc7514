"""Deleting notifications: when their topic's retention has run out, and when a person is erased.

Retention counts from the end of the work, so nothing goes while a delivery that followed from it still waits.
The mail that notifications caused is in the email outbox, and is deleted with other mail.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.notifications.channels import DIGEST
from postroom_core.notifications.resolvers import USER
from postroom_core.storage.batches import Batch, RetentionStep
from postroom_core.storage.deletion import delete_deliveries, deleting_commands

_CUTOFF = "now() - make_interval(days => topic.retention_days)"
_START = ("", datetime(1970, 1, 1, tzinfo=UTC))


def _followers_ended(decisions: str, path: str) -> str:
    """Whether all that the decisions led to ended before the cutoff. A digest stays for as long as its own do."""
    return f"""
        NOT EXISTS (
            SELECT FROM delivery AS follower
            WHERE follower.id = ANY (ARRAY(SELECT CAST(id AS bigint) FROM jsonb_path_query({decisions}, '{path}') id))
              AND (follower.channel = '{DIGEST}' OR (follower.finished_at < {_CUTOFF}) IS NOT TRUE)
        )
    """


def _lock_ended(table: str, condition: str = "true") -> TextClause:
    """The lock makes a replay either come first, and be seen here, or find nothing."""
    return text(f"""
        SELECT delivery.id FROM delivery JOIN {table} AS own ON own.id = delivery.id
        JOIN notification_topic AS topic ON topic.name = own.topic
        WHERE delivery.id = ANY (:ids) AND own.id = ANY (:ids) AND (finished_at < {_CUTOFF}) IS TRUE AND {condition}
        FOR UPDATE OF delivery SKIP LOCKED
    """)


_LOCK_MESSAGES = _lock_ended("notification_message")
_LOCK_DIGESTS = _lock_ended("digest", _followers_ended("own.decision", "$.ids[*]"))
_LOCK_NOTIFICATIONS = _lock_ended("notification")
_DELETE_RECIPIENTS = text(f"""
    WITH page AS (
        SELECT own.* FROM unnest(CAST(:ids AS bigint[])) AS aged (id), LATERAL (
            SELECT notification_id, user_id, decisions, ctid AS place FROM notification_recipient
            WHERE notification_id = aged.id AND user_id > CASE WHEN aged.id = :after_id THEN :after_user ELSE '' END
            ORDER BY user_id LIMIT :limit
        ) AS own
        WHERE aged.id >= :after_id ORDER BY notification_id, user_id LIMIT :limit
    ), gone AS (
        DELETE FROM notification_recipient WHERE ctid = ANY (ARRAY(
            SELECT place FROM page JOIN notification ON notification.id = page.notification_id
            JOIN notification_topic AS topic ON topic.name = notification.topic
            WHERE {_followers_ended("page.decisions", "$.*.ids[*]")}
        ))
        RETURNING 1
    )
    SELECT notification_id, user_id, (SELECT count(*) FROM gone) AS deleted FROM page ORDER BY 1, 2
""")
_DELETE_NOTIFICATIONS = deleting_commands("""
    SELECT id FROM unnest(CAST(:ids AS bigint[])) AS aged (id)
    WHERE NOT EXISTS (SELECT FROM notification_recipient WHERE notification_id = aged.id)
""")


class _AgedRows:
    """Walks the rows that are older than their topic's retention, so that a pass reads those that stay only once."""

    def __init__(self, rows: str, moment: str) -> None:
        # With ties, since every daily digest closes at the same moment and the index cannot resume among them.
        self._next = text(f"""
            SELECT topic.name, found.* FROM notification_topic AS topic, LATERAL (
                SELECT max(moment) AS moment, array_agg(id) AS ids FROM (
                    SELECT id, {moment} AS moment FROM {rows} AS own
                    WHERE own.topic = topic.name AND {moment} < {_CUTOFF}
                      AND {moment} > CASE WHEN topic.name = :topic THEN :moment ELSE timestamptz '-infinity' END
                    ORDER BY {moment} FETCH FIRST (:limit) ROWS WITH TIES
                ) AS aged
            ) AS found
            WHERE topic.name >= :topic AND found.ids IS NOT NULL ORDER BY topic.name LIMIT 1
        """)
        self._after = _START
        self._ids: list[int] = []

    async def next_page(self, connection: AsyncConnection, limit: int) -> list[int]:
        """An empty page ends the pass, and the next one starts from the oldest again."""
        if not self._ids:
            (topic, moment), self._after = self._after, _START
            found = await connection.execute(self._next, {"topic": topic, "moment": moment, "limit": limit})
            if row := found.first():
                self._ids, self._after = list(row.ids), (row.name, row.moment)
        page = self._ids[-limit:]
        del self._ids[-limit:]
        return page


@dataclass(slots=True)
class _EndedDeliveries:
    aged: _AgedRows
    lock: TextClause

    async def __call__(self, connection: AsyncConnection, limit: int) -> RetentionStep:
        if not (ids := await self.aged.next_page(connection, limit)):
            return RetentionStep(0, more=False)
        ended = (await connection.scalars(self.lock, {"ids": ids})).all()
        await delete_deliveries(connection, ended)
        return RetentionStep(len(ended), more=True)


@dataclass(slots=True)
class _EndedNotifications:
    """Recipients go first, as there may be more than one batch should delete. One that stays keeps its notification."""

    aged: _AgedRows
    _ids: list[int] = field(default_factory=list)
    _after: tuple[int, str] | None = None

    async def __call__(self, connection: AsyncConnection, limit: int) -> RetentionStep:
        after, self._after = self._after, None
        if after is None:
            self._ids = await self.aged.next_page(connection, limit)
        if not self._ids:
            return RetentionStep(0, more=False)
        ended = (await connection.scalars(_LOCK_NOTIFICATIONS, {"ids": self._ids})).all()
        after_id, after_user = after or (0, "")
        values = {"ids": ended, "after_id": after_id, "after_user": after_user, "limit": limit}
        page = (await connection.execute(_DELETE_RECIPIENTS, values)).all()
        deleted = page[0].deleted if page else 0
        if len(page) == limit:
            self._after = (page[-1].notification_id, page[-1].user_id)
            return RetentionStep(deleted, more=True)
        deleted += (await connection.execute(_DELETE_NOTIFICATIONS, {"ids": ended})).rowcount
        return RetentionStep(deleted, more=True)


def notification_retention_jobs() -> Iterator[tuple[str, Batch]]:
    yield "notification_messages", _EndedDeliveries(_AgedRows("notification_message", "created_at"), _LOCK_MESSAGES)
    yield "digests", _EndedDeliveries(_AgedRows("digest", "closes_at"), _LOCK_DIGESTS)
    yield "notifications", _EndedNotifications(_AgedRows("notification", "fanned_out_at"))
    # A fan-out that was cancelled, expired or given up on never got a `fanned_out_at`.
    stopped = "(SELECT id, topic, finished_at FROM notification JOIN delivery USING (id) WHERE fanned_out_at IS NULL)"
    yield "stopped_notifications", _EndedNotifications(_AgedRows(stopped, "finished_at"))


_LOCK_USERS = text("SELECT FROM notification_user WHERE user_id = ANY (:ids) ORDER BY user_id FOR UPDATE")
_ERASE_DELIVERIES = text("""
    DELETE FROM delivery WHERE id = ANY (ARRAY(
        SELECT id FROM notification_message WHERE user_id = ANY (:ids)
        UNION ALL SELECT id FROM digest WHERE user_id = ANY (:ids)
    ))
""")
_ERASE_FROM_WAITING = text("""
    UPDATE notification SET remaining = array_remove(remaining, :recipient)
    WHERE topic = ANY (ARRAY(SELECT name FROM notification_topic)) AND fanned_out_at IS NULL
      AND :recipient = ANY (remaining)
""")
_ERASE_USERS = text("DELETE FROM notification_user WHERE user_id = ANY (:ids)")


async def erase_users(connection: AsyncConnection, user_ids: Sequence[str]) -> int:
    """With their roles, preferences, devices, inbox, digests and history. Returns how many there were."""
    ids = {"ids": user_ids}
    await connection.execute(_LOCK_USERS, ids)
    await connection.execute(_ERASE_DELIVERIES, ids)
    for user_id in user_ids:
        await connection.execute(_ERASE_FROM_WAITING, {"recipient": f"{USER}:{user_id}"})
    return (await connection.execute(_ERASE_USERS, ids)).rowcount
