"""Operations on notifications, their topics, and the dead letters of every channel."""

from collections.abc import Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError
from postroom_core.access.audit import audit, audit_each
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.address_searches import audit_search
from postroom_core.admin.operation import Reach, requires
from postroom_core.admin.visibility import may_cancel, require_visible
from postroom_core.delivery.transitions import cancel_if_waiting
from postroom_core.notifications.history import (
    DeadLetter,
    NotificationDetail,
    NotificationFilter,
    NotificationSummary,
    RecipientDecisions,
    explain_recipient,
    explain_recipients,
    find_dead_letters,
    find_notifications,
    get_notification,
    get_notification_summary,
    replay_deliveries,
)
from postroom_core.notifications.topics import Topic, load_topics
from postroom_core.runtime.resources import Runtime


async def _visible_summary(connection: AsyncConnection, caller: Caller, id: int) -> NotificationSummary:
    await require_visible(connection, caller, "notification", id)
    return await get_notification_summary(connection, id)


@requires(Permission.VIEW, Permission.SEND, to="look up notifications", reach=Reach.TENANTS)
async def find(
    runtime: Runtime, caller: Caller, wanted: NotificationFilter, *, before: int | None, limit: int
) -> list[NotificationSummary]:
    await audit_search(runtime, caller, "notifications", wanted.user_id)
    async with runtime.database.autocommit() as connection:
        return await find_notifications(connection, caller.visibility, wanted, before=before, limit=limit)


@requires(Permission.VIEW, Permission.SEND, to="look up notifications", reach=Reach.TENANTS)
async def get(runtime: Runtime, caller: Caller, id: int) -> NotificationDetail:
    async with runtime.database.autocommit() as connection:
        await _visible_summary(connection, caller, id)
        return await get_notification(connection, id)


@requires(Permission.VIEW, Permission.SEND, to="look up notifications", reach=Reach.TENANTS)
async def find_decisions(
    runtime: Runtime, caller: Caller, id: int, *, after: str | None, limit: int
) -> list[RecipientDecisions]:
    async with runtime.database.autocommit() as connection:
        await _visible_summary(connection, caller, id)
        return await explain_recipients(connection, id, after=after, limit=limit)


@requires(Permission.VIEW, Permission.SEND, to="look up notifications", reach=Reach.TENANTS)
async def get_decisions(runtime: Runtime, caller: Caller, id: int, user_id: str) -> RecipientDecisions:
    await audit_search(runtime, caller, "notifications", user_id)
    async with runtime.database.autocommit() as connection:
        await _visible_summary(connection, caller, id)
        return await explain_recipient(connection, id, user_id)


@requires(Permission.SUPPORT, Permission.SEND, to="cancel a notification", reach=Reach.TENANTS)
async def cancel(runtime: Runtime, caller: Caller, id: int) -> NotificationSummary:
    """It can be cancelled only while its fan-out waits, for example for its `send_after`."""
    async with runtime.database.transaction() as connection:
        summary = await _visible_summary(connection, caller, id)
        if not may_cancel(caller, summary.producer):
            caller.require(Permission.SUPPORT, to="cancel another producer's notification")
        if summary.fanned_out_at or not await cancel_if_waiting(connection, [id]):
            raise ConflictError(f"notification {id} no longer waits for its fan-out")
        await audit(connection, caller.actor, "notification.cancel", id)
        return await get_notification_summary(connection, id)


@requires(Permission.VIEW, Permission.SEND, to="list topics", reach=Reach.SHARED)
async def list_topics(runtime: Runtime, caller: Caller, *, with_retired: bool = False) -> list[Topic]:
    async with runtime.database.autocommit() as connection:
        return list((await load_topics(connection, with_retired=with_retired)).values())


@requires(Permission.VIEW, to="list dead letters", reach=Reach.TENANTS)
async def find_dead_deliveries(
    runtime: Runtime, caller: Caller, *, channel: str | None = None, before: int | None, limit: int
) -> list[DeadLetter]:
    async with runtime.database.autocommit() as connection:
        return await find_dead_letters(connection, caller.tenants, channel=channel, before=before, limit=limit)


@requires(Permission.MANAGE, to="replay dead letters", reach=Reach.TENANTS)
async def replay_dead_deliveries(runtime: Runtime, caller: Caller, ids: Sequence[int]) -> list[int]:
    """Returns the ids that were dead letters."""
    async with runtime.database.transaction() as connection:
        replayed = await replay_deliveries(connection, caller.tenants, ids)
        await audit_each(connection, caller.actor, "delivery.replay", replayed)
    return replayed
