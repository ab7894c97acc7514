"""Which messages match a filter, without reading more than a little of a large table."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, Select, func, literal_column, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom.messages import MessageStatus
from postroom_core.delivery.states import State
from postroom_core.email.provider_store import EMAIL_CHANNEL
from postroom_core.runtime.addresses import address_key
from postroom_schema.tables.delivery import delivery, delivery_attempt
from postroom_schema.tables.email import email_message, email_recipient

REPORTED = (MessageStatus.DELIVERED, MessageStatus.BOUNCED, MessageStatus.COMPLAINED)
# A report replaces these in the public status. Mail ends as SUPPRESSED also when the provider refuses every address.
REPORTED_STATES = (State.SENT, State.SUPPRESSED)
WAITING = (MessageStatus.QUEUED, MessageStatus.RETRY_WAIT)
_UNFINISHED = (*WAITING, MessageStatus.SENDING)
_LAST_CHARACTER = "\U0010ffff"

# Halving finds the ids around a moment, so that sending need not keep up an index of times. An id is taken a little
# before its row is stored; the margin is far more than that takes.
_IDS_AROUND = text("""
    WITH RECURSIVE span (low, high) AS (
        SELECT min(id) - 1, max(id) + 1 FROM delivery
        UNION ALL
        SELECT CASE WHEN earlier THEN middle ELSE low END, CASE WHEN earlier THEN high ELSE middle END
        FROM span, LATERAL (SELECT low + (high - low) / 2 AS middle) AS halved, LATERAL (
            SELECT created_at + make_interval(mins => :margin_minutes) < :moment AS earlier
            FROM delivery WHERE id >= middle ORDER BY id LIMIT 1
        ) AS probed
        WHERE high - low > 1
    )
    SELECT coalesce(max(low), 0) FROM span
""")
_MARGIN_MINUTES = 30
# A prefix that is in use fills its page from this many of the newest, without sorting all that it matches.
_RECENT_IDS = 20_000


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
    waiting: bool = False
    """Either QUEUED or RETRY_WAIT."""
    template: str | None = None
    producer: str | None = None
    since: datetime | None = None
    until: datetime | None = None


async def find_message_ids(
    connection: AsyncConnection, wanted: MessageFilter, *, before: int | None = None, limit: int = 50
) -> list[int]:
    """Newest first. `before` is the last id of the previous page."""
    id, query = await _matching(connection, wanted, before)
    by_prefix = wanted.key_prefix is not None and id is email_message.c.id
    if by_prefix:
        newest = select(func.max(delivery.c.id)).scalar_subquery() if before is None else before
        recent = query.where(id > newest - _RECENT_IDS).order_by(id.desc()).limit(limit)
        if len(found := (await connection.scalars(recent)).all()) == limit:
            return list(found)
    # These have indexes of their own, which the planner would pass over for one that is in the order of ids.
    unfinished = id is delivery.c.id and (wanted.waiting or wanted.status in _UNFINISHED)
    order = id + 0 if by_prefix or unfinished else id
    return list(dict.fromkeys(await connection.scalars(query.order_by(order.desc()).limit(limit))))


async def count_messages(
    connection: AsyncConnection, wanted: MessageFilter, *, before: int | None = None
) -> tuple[int, int]:
    """How many match, and how many of those are SECURITY mail. It reads them all, so it is for waiting mail."""
    _, query = await _matching(connection, wanted, before)
    found = query.distinct().subquery()
    category = select(email_message.c.category).where(email_message.c.id == found.c[0]).scalar_subquery()
    counts = select(func.count(), func.count().filter(category == Category.SECURITY)).select_from(found)
    total, security = (await connection.execute(counts)).one()
    return total, security


async def _matching(
    connection: AsyncConnection, wanted: MessageFilter, before: int | None
) -> tuple[ColumnElement[int], Select[int]]:
    """The id column of the table that leads, and the query for its values.

    The other tables are asked row by row. Given joins, the planner walks them all down from the newest.
    """
    conditions = {
        email_message.c.id: list(_on_message(wanted)),
        email_recipient.c.message_id: list(_on_recipient(wanted)),
        delivery.c.id: list(_on_delivery(wanted)),
    }
    if any((wanted.id, wanted.key, wanted.rfc_message_id, wanted.linked_id, wanted.provider_message_id)):
        id = email_message.c.id
    elif wanted.address is not None:
        id = email_recipient.c.message_id
    elif wanted.waiting:
        id = delivery.c.id
    else:
        id = email_message.c.id if wanted.status in (None, MessageStatus.SENT, *REPORTED) else delivery.c.id
    query = select(id).where(*conditions.pop(id))
    for other, own in conditions.items():
        if own:
            query = query.where(select(other).where(other == id, *own).limit(1).scalar_subquery().is_not(None))
    if before is not None:
        query = query.where(id < before)
    if wanted.since is not None:
        query = query.where(id > await _last_id_before(connection, wanted.since, _MARGIN_MINUTES))
    if wanted.until is not None:
        query = query.where(id <= await _last_id_before(connection, wanted.until, -_MARGIN_MINUTES))
    return id, query


async def _last_id_before(connection: AsyncConnection, moment: datetime, margin_minutes: int) -> int:
    found: int = await connection.scalar(_IDS_AROUND, {"moment": moment, "margin_minutes": margin_minutes})
    return found


def _on_message(wanted: MessageFilter) -> Iterator[ColumnElement[bool]]:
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
    if wanted.provider_message_id is not None:
        attempts = select(delivery_attempt.c.delivery_id).filter_by(provider_message_id=wanted.provider_message_id)
        yield message.id.in_(attempts)
    if wanted.status in REPORTED:
        yield message.feedback == wanted.status
    elif wanted.status in (MessageStatus.SENT, MessageStatus.SUPPRESSED):
        yield message.feedback.is_(None)


def _on_recipient(wanted: MessageFilter) -> Iterator[ColumnElement[bool]]:
    if wanted.address is not None:
        yield email_recipient.c.address_key == address_key(wanted.address)


def _on_delivery(wanted: MessageFilter) -> Iterator[ColumnElement[bool]]:
    if wanted.since is not None:
        yield delivery.c.created_at >= wanted.since
    if wanted.until is not None:
        yield delivery.c.created_at < wanted.until
    if wanted.waiting:
        yield from _in_state(State.WAITING)
    if (status := wanted.status) is None:
        return
    if status in WAITING:
        yield delivery.c.attempt == 0 if status is MessageStatus.QUEUED else delivery.c.attempt > 0
        yield from _in_state(State.WAITING)
    elif status in REPORTED:
        yield delivery.c.state.in_(REPORTED_STATES)
    else:
        yield from _in_state(State(status.value))


def _in_state(state: State) -> Iterator[ColumnElement[bool]]:
    yield delivery.c.channel == EMAIL_CHANNEL
    # Spelt out, because a prepared statement's generic plan cannot match a parameter to a partial index.
    yield delivery.c.state == literal_column(f"'{state}'")
