"""Deleting notifications: when their topic's retention has run out, and when a person is erased.

The mail that they caused is in the email outbox, and is deleted with other mail.
"""

from collections.abc import Sequence

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.notifications.directory import users_with_address
from postroom.notifications.resolvers import USER
from postroom.retention.deleting import deleting_commands

_CUTOFF = "now() - make_interval(days => topic.retention_days)"


def _aged(table: str, moment: str, condition: str = "true") -> str:
    return f"""
        SELECT aged.id FROM notification_topic AS topic, LATERAL (
            SELECT id FROM {table} WHERE {table}.topic = topic.name AND {moment} < {_CUTOFF} AND {condition}
            ORDER BY {moment} LIMIT :limit
        ) AS aged
    """


# A fan-out that was cancelled, expired or given up on never got a `fanned_out_at`.
_AGED_NOTIFICATIONS = f"""
    {_aged("notification", "fanned_out_at")}
    UNION ALL
    SELECT id FROM notification_topic AS topic
    JOIN notification ON notification.topic = topic.name AND fanned_out_at IS NULL JOIN delivery USING (id)
    WHERE finished_at < {_CUTOFF}
    LIMIT :limit
"""
_DELETE = "DELETE FROM delivery WHERE id = ANY (ARRAY({}))"
# In this order. A notification goes after its recipients, since it may have more of them than one call should delete.
_PURGES = [
    text(_DELETE.format(f"{_aged('notification_message', 'created_at')} LIMIT :limit")),
    text(_DELETE.format(f"{_aged('digest', 'closes_at')} LIMIT :limit")),
    text(f"""
        DELETE FROM notification_recipient WHERE ctid = ANY (ARRAY(
            SELECT own.ctid FROM ({_AGED_NOTIFICATIONS}) AS aged, LATERAL (
                SELECT ctid FROM notification_recipient WHERE notification_id = aged.id LIMIT :limit
            ) AS own LIMIT :limit
        ))
    """),
    deleting_commands(f"""
        SELECT id FROM ({_AGED_NOTIFICATIONS}) AS aged
        WHERE NOT EXISTS (SELECT FROM notification_recipient WHERE notification_id = aged.id)
    """),
]

_LOCK = text("SELECT FROM notification_user WHERE user_id = ANY (:ids) ORDER BY user_id FOR UPDATE")
_ERASE_DELIVERIES = text(
    _DELETE.format("""
        SELECT id FROM notification_message WHERE user_id = ANY (:ids)
        UNION ALL SELECT id FROM digest WHERE user_id = ANY (:ids)
    """)
)
_ERASE_FROM_WAITING = text("""
    UPDATE notification SET remaining = array_remove(remaining, :recipient)
    WHERE topic = ANY (ARRAY(SELECT name FROM notification_topic)) AND fanned_out_at IS NULL
      AND :recipient = ANY (remaining)
""")
_ERASE_USERS = text("DELETE FROM notification_user WHERE user_id = ANY (:ids)")


async def purge_expired(connection: AsyncConnection, limit: int) -> int:
    """Delete at most `limit` things, with what hangs on each. Returns how many; at 0 nothing is left."""
    purged = 0
    for statement in _PURGES:
        if purged < limit:
            purged += (await connection.execute(statement, {"limit": limit - purged})).rowcount
    return purged


async def erase_users(connection: AsyncConnection, user_ids: Sequence[str]) -> int:
    """With their roles, preferences, devices, inbox, digests and history. Returns how many there were."""
    ids = {"ids": user_ids}
    await connection.execute(_LOCK, ids)
    await connection.execute(_ERASE_DELIVERIES, ids)
    for user_id in user_ids:
        await connection.execute(_ERASE_FROM_WAITING, {"recipient": f"{USER}:{user_id}"})
    return (await connection.execute(_ERASE_USERS, ids)).rowcount


async def erase_person(connection: AsyncConnection, address: str) -> int:
    """Every user who has this email address."""
    return await erase_users(connection, await users_with_address(connection, address))
