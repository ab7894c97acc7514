"""Finds stored messages. The public status is derived here, and nowhere stored."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import RowMapping, Select, func, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom.messages import Message, MessageAttempt, MessageEvent, MessageRecipient, MessageStatus, MessageSummary
from postroom_core.delivery.states import State
from postroom_core.email.events import events_of
from postroom_core.email.filters import REPORTED, REPORTED_STATES, MessageFilter, find_message_ids
from postroom_schema.tables.delivery import delivery, delivery_attempt
from postroom_schema.tables.email import email_message, email_recipient


def parse_id(text: str) -> int:
    """Ids are strings to the outside. What cannot be one names nothing."""
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise NotFoundError("an id is a number, such as 1042")
    return int(text)


async def find_messages(
    connection: AsyncConnection, wanted: MessageFilter, *, before: int | None = None, limit: int = 50
) -> list[MessageSummary]:
    """Newest first. `before` is the last id of the previous page."""
    ids = await find_message_ids(connection, wanted, before=before, limit=limit)
    return await _summaries(connection, ids) if ids else []


async def get_message(connection: AsyncConnection, message_id: int, *, only_producer: str | None = None) -> Message:
    """Another producer's message gets the same answer as none."""
    found = await _summaries(connection, [message_id])
    if not found or only_producer not in (None, found[0].producer):
        raise NotFoundError(f"there is no message {message_id}")
    attempts = await connection.execute(
        select(delivery_attempt).filter_by(delivery_id=message_id).order_by(delivery_attempt.c.number)
    )
    return Message(
        **dict(found[0]),
        attempts=[MessageAttempt.model_validate(attempt) for attempt in attempts.mappings()],
        events=[MessageEvent.model_validate(event.model_dump()) for event in await events_of(connection, message_id)],
    )


def _status(row: RowMapping) -> MessageStatus:
    if row["state"] == State.WAITING:
        return MessageStatus.RETRY_WAIT if row["attempt"] else MessageStatus.QUEUED
    return MessageStatus(row["feedback"] if row["feedback"] and row["state"] in REPORTED_STATES else row["state"])


def _messages() -> Select[Any]:
    attempt = delivery_attempt.c
    telling_attempt = (
        select(attempt.provider, attempt.provider_message_id)
        .where(attempt.delivery_id == delivery.c.id)
        .order_by(attempt.provider_message_id.is_(None), attempt.number.desc())
        .limit(1)
        .lateral()
    )
    scheduling = delivery.c[
        "state", "attempt", "lane", "created_at", "due_at", "held_due_at", "expires_at", "finished_at"
    ]
    provider = func.coalesce(telling_attempt.c.provider, delivery.c.destination).label("provider")
    return select(email_message, *scheduling, provider, telling_attempt.c.provider_message_id).select_from(
        email_message.join(delivery).outerjoin(telling_attempt, true())
    )


async def _summaries(connection: AsyncConnection, ids: Sequence[int]) -> list[MessageSummary]:
    query = _messages().where(email_message.c.id.in_(ids), delivery.c.id.in_(ids))
    rows = (await connection.execute(query.order_by(email_message.c.id.desc()))).mappings().all()
    recipients: dict[int, list[RowMapping]] = defaultdict(list)
    listed = select(email_recipient).where(email_recipient.c.message_id.in_(ids))
    for recipient in (await connection.execute(listed.order_by(email_recipient.c.position))).mappings():
        recipients[recipient["message_id"]].append(recipient)
    return [_summary(row, recipients[row["id"]]) for row in rows]


def _summary(row: RowMapping, recipients: Sequence[RowMapping]) -> MessageSummary:
    status = _status(row)
    # A provider's report is about one recipient, and has been written there.
    shared_status = MessageStatus.SENT if status in REPORTED else status
    waiting = row["state"] == State.WAITING
    derived = {
        "id": str(row["id"]),
        "status": status,
        "linked_record": row["linked_id"] and {"table": row["linked_table"], "id": row["linked_id"]},
        "resent_from": row["resent_from"] and str(row["resent_from"]),
        "body_sha256": row["body_sha256"].hex(),
        "next_attempt_at": (row["held_due_at"] or row["due_at"]) if waiting else None,
        "over_quota": waiting and row["held_due_at"] is not None,
        "recipients": [
            MessageRecipient.model_validate(dict(one) | {"status": one["status"] or shared_status})
            for one in recipients
        ],
    }
    return MessageSummary.model_validate(dict(row) | derived)
