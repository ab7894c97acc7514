"""Notifications as operators and producers see them: what happened to them, never what they say."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Row, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Choice
from postroom.errors import NotFoundError
from postroom.notifications import Severity
from postroom_core.delivery.states import State
from postroom_schema.tables.delivery import delivery
from postroom_schema.tables.notifications import notification, notification_recipient


class NotificationStatus(Choice):
    QUEUED = "QUEUED"
    FANNING_OUT = "FANNING_OUT"
    DONE = "DONE"
    DEAD_LETTER = "DEAD_LETTER"
    CANCELLED = "CANCELLED"
    EXPIRED = "EXPIRED"


class NotificationFilter(BaseModel, frozen=True):
    topic: str | None = None
    user_id: str | None = None
    producer: str | None = None
    idempotency_key: str | None = None
    linked_table: str | None = None
    linked_id: str | None = None


class NotificationSummary(BaseModel, frozen=True):
    id: str
    status: NotificationStatus = Field(description="Of the fan-out. Each delivery that it makes has its own.")
    over_quota: bool = Field(description="The fan-out waits for its producer's quota.")
    topic: str
    severity: Severity
    producer: str
    idempotency_key: str | None
    linked_record: dict[str, str] | None
    source: str | None
    groups: list[str] = Field(description="The recipients that are not single users.")
    reached: int = Field(description="How many users have been decided on.")
    created_at: datetime
    fanned_out_at: datetime | None


class NotificationDetail(NotificationSummary, frozen=True):
    decisions: dict[str, dict[str, int]] = Field(description="For each channel, how many users got each decision.")
    deliveries: dict[str, dict[str, int]] = Field(description="For each channel, how many are in each state.")
    error: str | None = Field(description="Why the latest attempt at the fan-out failed, if it did.")


_SUMMARIES = select(
    *(column for column in notification.c if column.name not in ("sealed_command", "remaining")),
    delivery.c.state,
    delivery.c.created_at,
    ((delivery.c.state == State.WAITING) & delivery.c.held_due_at.is_not(None)).label("over_quota"),
).join(delivery)
_DECISIONS = text("""
    SELECT key, value ->> 'ruling', count(*) FROM notification_recipient, jsonb_each(decisions)
    WHERE notification_id = :id GROUP BY 1, 2 ORDER BY 1, 2
""")
_DELIVERIES = text("""
    SELECT channel, state, count(*) FROM delivery
    WHERE id = ANY (ARRAY(
        SELECT CAST(jsonb_path_query(decisions, '$.* ? (@.ruling != "digest").ids[*]') AS bigint)
        FROM notification_recipient WHERE notification_id = :id
    ))
    GROUP BY 1, 2 ORDER BY 1, 2
""")
_ERROR = text("""
    SELECT CASE WHEN outcome NOT IN ('accepted', 'throttled') THEN concat_ws(': ', code, error) END
    FROM delivery_attempt WHERE delivery_id = :id AND outcome IS NOT NULL ORDER BY number DESC LIMIT 1
""")


def _status(row: Row[Any]) -> NotificationStatus:
    if row.fanned_out_at:
        return NotificationStatus.DONE
    if row.state in (State.WAITING, State.SENDING):
        return NotificationStatus.FANNING_OUT if row.reached else NotificationStatus.QUEUED
    return NotificationStatus(row.state)


def _summary(row: Row[*tuple[Any, ...]]) -> NotificationSummary:
    linked = {"table": row.linked_table, "id": row.linked_id} if row.linked_id else None
    derived = {"id": str(row.id), "status": _status(row), "linked_record": linked}
    return NotificationSummary.model_validate(row._asdict() | derived)


async def find_notifications(
    connection: AsyncConnection, wanted: NotificationFilter, *, before: int | None = None, limit: int = 50
) -> list[NotificationSummary]:
    """Newest first. `before` is the last id of the previous page."""
    query = _SUMMARIES.order_by(notification.c.id.desc()).limit(limit)
    for name, value in wanted.model_dump(exclude_none=True, exclude={"user_id"}).items():
        query = query.where(notification.c[name] == value)
    if wanted.user_id is not None:
        query = query.join(notification_recipient).where(notification_recipient.c.user_id == wanted.user_id)
    if before is not None:
        query = query.where(notification.c.id < before)
    return [_summary(row) for row in await connection.execute(query)]


async def get_summary(connection: AsyncConnection, notification_id: int) -> NotificationSummary:
    row = (await connection.execute(_SUMMARIES.where(notification.c.id == notification_id))).one_or_none()
    if row is None:
        raise NotFoundError(f"there is no notification {notification_id}")
    return _summary(row)


async def get_notification(connection: AsyncConnection, notification_id: int) -> NotificationDetail:
    summary = await get_summary(connection, notification_id)
    counts: list[dict[str, dict[str, int]]] = []
    for statement in (_DECISIONS, _DELIVERIES):
        counts.append(defaultdict(dict))
        for channel, kind, count in await connection.execute(statement, {"id": notification_id}):
            counts[-1][channel][kind] = count
    error = await connection.scalar(_ERROR, {"id": notification_id})
    return NotificationDetail(**dict(summary), decisions=counts[0], deliveries=counts[1], error=error)
