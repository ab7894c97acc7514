"""Counts and cancels all the waiting mail that matches a filter."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from pydantic import BaseModel, Field
from sqlalchemy import func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import mask_address
from postroom.errors import PostroomError
from postroom_core.access.audit import audit, audit_each
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.producer_state import require_producer
from postroom_core.accounts.account import EMAIL
from postroom_core.admin.operation import requires
from postroom_core.delivery.transitions import cancel_if_waiting
from postroom_core.email.actions import cancel_waiting
from postroom_core.email.search import WAITING_STATUSES, MessageFilter, count_messages, find_message_ids
from postroom_core.notifications.channels import FAN_OUT
from postroom_core.runtime.database import Database
from postroom_core.runtime.resources import Runtime
from postroom_schema.tables.delivery import delivery

# Finding a page reads every waiting delivery, so pages are long. A batch is one transaction, so batches are short.
PAGE = 50_000
BATCH = 1000

_SELECTING = ("producer", "template", "key_prefix")
_NARROWING = ("status", "since", "until")

# This matches a notification's waiting fan-out, and its waiting deliveries on channels other than email.
_OF_NOTIFICATIONS = f"state = 'WAITING' AND queued_by = :producer AND channel <> '{EMAIL}'"
_COUNT_NOTIFICATIONS = text(f"""
    SELECT count(*) FILTER (WHERE channel = '{FAN_OUT}'), count(*) FILTER (WHERE channel <> '{FAN_OUT}')
    FROM delivery WHERE {_OF_NOTIFICATIONS}
""")
# Ordering by plain `id` would make the planner walk every finished delivery as well.
_FIND_NOTIFICATIONS = text(f"""
    SELECT id FROM delivery WHERE {_OF_NOTIFICATIONS} AND (channel = '{FAN_OUT}') = :fan_out AND id + 0 < :before
    ORDER BY id + 0 DESC LIMIT :limit
""")
# A plain `state = ...` would let the planner prefer the index of all waiting deliveries to the primary key.
_STILL_WAITING = "SELECT id FROM delivery WHERE id = ANY (:ids) AND state || '' = 'WAITING'"
_LOCK_UNLESS_BUSY = text(f"{_STILL_WAITING} FOR NO KEY UPDATE SKIP LOCKED")

Find = Callable[[AsyncConnection, int], Awaitable[Sequence[int]]]
Cancel = Callable[[AsyncConnection, Sequence[int]], Awaitable[Sequence[int]]]


class Waiting(BaseModel, frozen=True):
    messages: int = Field(description="How many QUEUED and RETRY_WAIT messages match, including scheduled ones.")
    security: int = Field(description="How many of those are SECURITY mail.")
    notifications: int | None = Field(
        description="The producer's notifications that have yet to reach their users, and can still become mail. "
        "Null if the filter names no producer."
    )
    other_deliveries: int | None = Field(description="The producer's deliveries on channels other than email.")
    up_to_id: str = Field(description="Pass it back so that mail stored after this count is not cancelled.")


class Cancellation(BaseModel, frozen=True):
    cancelled: int = Field(description="How many messages this call cancelled.")
    cancelled_notifications: int
    cancelled_other_deliveries: int
    waiting: Waiting = Field(description="What still waits after this call.")


def filter_terms(wanted: MessageFilter) -> dict[str, str]:
    """Returns the filter's conditions, for a confirmation and for the audit log."""
    return {name: str(value) for name in _SELECTING + _NARROWING if (value := getattr(wanted, name)) is not None}


def filter_problem(wanted: MessageFilter, *, notifications: bool = False) -> str | None:
    """Returns the reason why this filter cannot be used for cancelling, or None if it can."""
    terms = filter_terms(wanted)
    if terms.keys().isdisjoint(_SELECTING):
        return "name a producer, a template or a key prefix; all waiting mail cannot be cancelled at once"
    if "" in terms.values():
        # An unset shell variable would otherwise give a prefix that every key has.
        return "a producer, a template or a key prefix cannot be empty"
    if wanted.status not in (None, *WAITING_STATUSES):
        return "only QUEUED and RETRY_WAIT mail can be cancelled"
    if notifications and terms.keys() != {"producer"}:
        return "notifications can be cancelled only by their producer, with no other filter"
    return None


async def _check(connection: AsyncConnection, wanted: MessageFilter, notifications: bool) -> None:
    if problem := filter_problem(wanted, notifications=notifications):
        raise PostroomError(problem)
    if wanted.producer is not None:
        await require_producer(connection, wanted.producer)


@requires(Permission.MANAGE, to="cancel mail")
async def count_waiting(
    runtime: Runtime, caller: Caller, wanted: MessageFilter, *, notifications: bool = False
) -> Waiting:
    """This is a dry run of `cancel_matching`: it refuses the same filters, and changes nothing."""
    async with runtime.database.autocommit() as connection:
        await _check(connection, wanted, notifications)
        return await _count(connection, wanted)


@requires(Permission.MANAGE, to="cancel mail")
async def cancel_matching(
    runtime: Runtime, caller: Caller, wanted: MessageFilter, *, notifications: bool = False, up_to_id: int | None = None
) -> Cancellation:
    """Mail stored after `up_to_id`, or after the call begins, is left alone, so the call ends even during a flood.

    With `notifications` it also cancels the producer's waiting notifications, and their deliveries on other channels.
    """
    database = runtime.database
    async with database.autocommit() as connection:
        await _check(connection, wanted, notifications)
        before = min(await _newest_id(connection), 2**63 if up_to_id is None else up_to_id) + 1

    async def find_mail(connection: AsyncConnection, before: int) -> Sequence[int]:
        return await find_message_ids(connection, replace(wanted, waiting=True), before=before, limit=PAGE)

    async def find_others(fan_out: bool, connection: AsyncConnection, before: int) -> Sequence[int]:
        values = {"producer": wanted.producer, "fan_out": fan_out, "before": before, "limit": PAGE}
        return (await connection.scalars(_FIND_NOTIFICATIONS, values)).all()

    cancel_all = partial(_cancel_all, database, caller, before)
    fan_outs = others = 0
    # Notifications go first, because each can still turn into many deliveries.
    if notifications:
        fan_outs = await cancel_all(partial(find_others, True), cancel_if_waiting, "notification.cancel")
    mail = await cancel_all(find_mail, cancel_waiting, "message.cancel")
    if notifications:
        others = await cancel_all(partial(find_others, False), cancel_if_waiting, "delivery.cancel")

    counts = {"cancelled": mail, "cancelled_notifications": fan_outs, "cancelled_other_deliveries": others}
    terms = filter_terms(wanted)
    if "@" in terms.get("key_prefix", ""):
        terms["key_prefix"] = mask_address(terms["key_prefix"])
    async with database.autocommit() as connection:
        detail = terms | (counts if notifications else {"cancelled": mail})
        await audit(connection, caller.actor, "message.cancel_matching", next(iter(terms.values())), detail)
        return Cancellation(**counts, waiting=await _count(connection, wanted))


async def _newest_id(connection: AsyncConnection) -> int:
    return await connection.scalar(select(func.max(delivery.c.id))) or 0


async def _count(connection: AsyncConnection, wanted: MessageFilter) -> Waiting:
    newest = await _newest_id(connection)
    messages, security = await count_messages(connection, replace(wanted, waiting=True), before=newest + 1)
    fan_outs = others = None
    if wanted.producer is not None:
        fan_outs, others = (await connection.execute(_COUNT_NOTIFICATIONS, {"producer": wanted.producer})).one()
    return Waiting(
        messages=messages, security=security, notifications=fan_outs, other_deliveries=others, up_to_id=str(newest)
    )


async def _cancel_all(database: Database, caller: Caller, before: int, find: Find, cancel: Cancel, action: str) -> int:
    async def cancel_and_audit(connection: AsyncConnection, ids: Sequence[int]) -> Sequence[int]:
        cancelled = await cancel(connection, ids)
        await audit_each(connection, caller.actor, action, cancelled)
        return cancelled

    count = 0
    while True:
        async with database.autocommit() as connection:
            page = await find(connection, before)
        # Dispatchers take the oldest first, so those are the most urgent to stop.
        oldest_first = page[::-1]
        for start in range(0, len(page), BATCH):
            count += await _cancel_batch(database, oldest_first[start : start + BATCH], cancel_and_audit)
        if len(page) < PAGE:
            return count
        before = page[-1]


async def _cancel_batch(database: Database, ids: Sequence[int], cancel: Cancel) -> int:
    """It waits for a lock only while it holds none, so it cannot be part of a deadlock."""
    count = 0
    while ids:
        async with database.transaction() as connection:
            locked = (await connection.scalars(_LOCK_UNLESS_BUSY, {"ids": ids})).all()
            count += len(await cancel(connection, locked))
            if len(locked) == len(ids):
                break
            busy = (await connection.scalars(text(_STILL_WAITING), {"ids": ids})).all()
        # The holder may be a claim, which wins, or only the relay, which leaves the delivery waiting.
        if busy:
            async with database.transaction() as connection:
                count += len(await cancel(connection, busy[:1]))
        ids = busy[1:]
    return count
