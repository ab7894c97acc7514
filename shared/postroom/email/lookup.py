"""Finds stored messages. The public status is derived here, and nowhere stored."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, RowMapping, Select, func, literal_column, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.delivery.states import State
from postroom.email.addresses import address_key
from postroom.email.message import (
    Message,
    MessageAttempt,
    MessageEvent,
    MessageRecipient,
    MessageStatus,
    MessageSummary,
)
from postroom.email.provider_store import EMAIL_CHANNEL
from postroom.errors import NotFoundError
from postroom.feedback.email_events import events_of
from postroom_schema.tables.delivery import delivery, delivery_attempt
from postroom_schema.tables.email import email_message, email_recipient

_FEEDBACK = (MessageStatus.DELIVERED, MessageStatus.BOUNCED, MessageStatus.COMPLAINED)
_LAST_CHARACTER = "\U0010ffff"


@dataclass(frozen=True, slots=True, kw_only=True)
class MessageFilter:
    """All that is given must hold."""

    id: int | None = None
    provider_message_id: str | None = None
    address: str | None = None
    key: str | None = None
    key_prefix: str | None = None
    rfc_message_id: str | None = None
    linked_table: str | None = None
    linked_id: str | None = None
    status: MessageStatus | None = None
    template: str | None = None
    producer: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def parse_id(text: str) -> int:
    """Ids are strings to the outside. What cannot be one names nothing."""
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise NotFoundError("an id is a number, such as 1042")
    return int(text)


async def find_messages(
    connection: AsyncConnection, wanted: MessageFilter, *, before: int | None = None, limit: int = 50
) -> list[MessageSummary]:
    """Newest first. `before` is the last id of the previous page."""
    query = _messages().where(*_conditions(wanted)).order_by(email_message.c.id.desc()).limit(limit)
    return await _summaries(connection, query if before is None else query.where(email_message.c.id < before))


async def find_message_ids(
    connection: AsyncConnection, wanted: MessageFilter, *, before: int | None = None, limit: int = 50
) -> list[int]:
    query = select(email_message.c.id).join(delivery).where(*_conditions(wanted))
    query = query.order_by(email_message.c.id.desc()).limit(limit)
    return list(await connection.scalars(query if before is None else query.where(email_message.c.id < before)))


async def get_message(connection: AsyncConnection, message_id: int, *, only_producer: str | None = None) -> Message:
    """Another producer's message gets the same answer as none."""
    found = await _summaries(connection, _messages().where(email_message.c.id == message_id))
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


def _conditions(wanted: MessageFilter) -> Iterator[ColumnElement[bool]]:
    message = email_message.c
    for column, value in (
        (message.id, wanted.id),
        (message.idempotency_key, wanted.key),
        (message.rfc_message_id, wanted.rfc_message_id and f"<{wanted.rfc_message_id.strip().strip('<>')}>"),
        (message.linked_table, wanted.linked_table),
        (message.linked_id, wanted.linked_id),
        (message.template, wanted.template),
        (message.producer, wanted.producer),
    ):
        if value is not None:
            yield column == value
    if wanted.key_prefix is not None:
        yield message.idempotency_key >= wanted.key_prefix
        yield message.idempotency_key <= wanted.key_prefix + _LAST_CHARACTER
    if wanted.address is not None:
        yield message.id.in_(select(email_recipient.c.message_id).filter_by(address_key=address_key(wanted.address)))
    if wanted.provider_message_id is not None:
        attempts = select(delivery_attempt.c.delivery_id).filter_by(provider_message_id=wanted.provider_message_id)
        yield message.id.in_(attempts)
    if wanted.since is not None:
        yield delivery.c.created_at >= wanted.since
    if wanted.until is not None:
        yield delivery.c.created_at < wanted.until
    if wanted.status is not None:
        yield from _in_status(wanted.status)


def _in_status(status: MessageStatus) -> Iterator[ColumnElement[bool]]:
    if status in _FEEDBACK:
        yield email_message.c.feedback == status
        state = State.SENT
    elif status in (MessageStatus.QUEUED, MessageStatus.RETRY_WAIT):
        yield delivery.c.attempt == 0 if status is MessageStatus.QUEUED else delivery.c.attempt > 0
        state = State.WAITING
    else:
        state = State(status.value)
    if status is MessageStatus.SENT:
        yield email_message.c.feedback.is_(None)
    yield delivery.c.channel == EMAIL_CHANNEL
    # Spelt out, because a prepared statement's generic plan cannot match a parameter to a partial index.
    yield delivery.c.state == literal_column(f"'{state}'")


def _status(row: RowMapping) -> MessageStatus:
    if row["state"] == State.WAITING:
        return MessageStatus.RETRY_WAIT if row["attempt"] else MessageStatus.QUEUED
    return MessageStatus(row["feedback"] if row["feedback"] and row["state"] == State.SENT else row["state"])


def _messages() -> Select[Any]:
    attempt = delivery_attempt.c
    telling_attempt = (
        select(attempt.provider, attempt.provider_message_id)
        .where(attempt.delivery_id == delivery.c.id)
        .order_by(attempt.provider_message_id.is_(None), attempt.number.desc())
        .limit(1)
        .lateral()
    )
    scheduling = delivery.c["state", "attempt", "lane", "created_at", "due_at", "expires_at", "finished_at"]
    provider = func.coalesce(telling_attempt.c.provider, delivery.c.destination).label("provider")
    return select(email_message, *scheduling, provider, telling_attempt.c.provider_message_id).select_from(
        email_message.join(delivery).outerjoin(telling_attempt, true())
    )


async def _summaries(connection: AsyncConnection, query: Select[Any]) -> list[MessageSummary]:
    rows = (await connection.execute(query)).mappings().all()
    recipients: dict[int, list[RowMapping]] = defaultdict(list)
    listed = select(email_recipient).where(email_recipient.c.message_id.in_([row["id"] for row in rows]))
    for recipient in (await connection.execute(listed.order_by(email_recipient.c.position))).mappings():
        recipients[recipient["message_id"]].append(recipient)
    return [_summary(row, recipients[row["id"]]) for row in rows]


def _summary(row: RowMapping, recipients: Sequence[RowMapping]) -> MessageSummary:
    status = _status(row)
    # A provider's report is about one recipient, and has been written there.
    shared_status = MessageStatus.SENT if status in _FEEDBACK else status
    derived = {
        "id": str(row["id"]),
        "status": status,
        "linked_record": row["linked_id"] and {"table": row["linked_table"], "id": row["linked_id"]},
        "resent_from": row["resent_from"] and str(row["resent_from"]),
        "body_sha256": row["body_sha256"].hex(),
        "next_attempt_at": row["due_at"] if row["state"] == State.WAITING else None,
        "recipients": [
            MessageRecipient.model_validate(dict(one) | {"status": one["status"] or shared_status})
            for one in recipients
        ],
    }
    return MessageSummary.model_validate(dict(row) | derived)
