"""Deliveries that were given up on, on any channel."""

from collections.abc import Sequence

from sqlalchemy import select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.transitions import reopen_if_final
from postroom_core.email.actions import replay_dead_letters
from postroom_core.notifications.channels import EMAIL
from postroom_core.notifications.explanations import DELIVERY_VIEWS, DeliveryView
from postroom_schema.tables.delivery import delivery


class DeadLetter(DeliveryView, frozen=True):
    notification_id: str | None
    topic: str | None
    user_id: str | None


_FIND = text(f"""
    SELECT dead.*, CAST(coalesce(message.notification_id, notification.id) AS text) AS notification_id,
           coalesce(message.topic, notification.topic, digest.topic) AS topic,
           coalesce(message.user_id, digest.user_id) AS user_id
    FROM (
        {DELIVERY_VIEWS}
        WHERE state = 'DEAD_LETTER' AND delivery.id < :before
          AND (channel = :channel OR :channel IS NULL AND channel <> '{EMAIL}')
        ORDER BY delivery.id DESC LIMIT :limit
    ) AS dead
    LEFT JOIN notification_message AS message ON message.id = CAST(dead.id AS bigint)
    LEFT JOIN notification ON notification.id = CAST(dead.id AS bigint)
    LEFT JOIN digest ON digest.id = CAST(dead.id AS bigint)
    ORDER BY CAST(dead.id AS bigint) DESC
""")


async def find_dead_letters(
    connection: AsyncConnection, *, channel: str | None = None, before: int | None = None, limit: int = 50
) -> list[DeadLetter]:
    """Newest first. Without `channel`, those of every channel but email, which has its own listing."""
    values = {"channel": channel, "before": 2**63 - 1 if before is None else before, "limit": limit}
    return [DeadLetter(**row) for row in (await connection.execute(_FIND, values)).mappings()]


async def replay_deliveries(connection: AsyncConnection, ids: Sequence[int]) -> list[int]:
    """Give dead letters of any channel a full set of new attempts. Returns those that were dead letters."""
    others = await connection.scalars(select(delivery.c.id).where(delivery.c.id.in_(ids), delivery.c.channel != EMAIL))
    return sorted([*await reopen_if_final(connection, others.all()), *await replay_dead_letters(connection, ids)])
