"""What callers do to notifications, users and inboxes: each checks the permission, and is audited."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError
from postroom.notifications import Profile, User
from postroom_core.access.audit import audit, audit_each
from postroom_core.access.callers import Caller, ForbiddenError, Permission
from postroom_core.access.producers import EVERYONE_ELSE, load_producers
from postroom_core.delivery.transitions import cancel_if_waiting
from postroom_core.notifications import dead_letters, devices, directory, ownership, preferences
from postroom_core.notifications.lookup import get_summary
from postroom_core.notifications.ownership import DirectoryWriter, Transfer
from postroom_core.notifications.retention import erase_users
from postroom_core.runtime.addresses import mask_address
from postroom_core.runtime.resources import Runtime

# A page of users is locked while it moves, and their notifications wait for that.
TRANSFER_PAGE = 1000


def _audited_name(user_id: str) -> str:
    """Many systems use the address as the user id."""
    return mask_address(user_id) if "@" in user_id else user_id


async def _writer(connection: AsyncConnection, caller: Caller) -> DirectoryWriter:
    # An admin can make a key under any producer's name, so withholding a user from it would be for show.
    if caller.may(Permission.ADMIN):
        return DirectoryWriter(caller.name, (EVERYONE_ELSE,))
    return DirectoryWriter.of(await load_producers(connection), caller.name)


@asynccontextmanager
async def _changing_user(
    runtime: Runtime, caller: Caller, action: str, user_id: str
) -> AsyncIterator[tuple[AsyncConnection, DirectoryWriter]]:
    # Whoever may send can already change a user inside a command.
    caller.require(Permission.SEND, Permission.MANAGE, to="change a user")
    async with runtime.database.transaction() as connection:
        yield connection, await _writer(connection, caller)
        await audit(connection, caller.actor, action, _audited_name(user_id))


async def replace_user(runtime: Runtime, caller: Caller, user_id: str, profile: Profile) -> directory.StoredUser:
    async with _changing_user(runtime, caller, "user.replace", user_id) as (connection, writer):
        return await directory.replace_user(connection, user_id, profile, writer)


async def merge_users(runtime: Runtime, caller: Caller, users: Sequence[User]) -> None:
    target = users[0].user_id if len(users) == 1 else f"{len(users)} users"
    async with _changing_user(runtime, caller, "user.merge", target) as (connection, writer):
        await directory.merge_users(connection, users, writer)


async def erase_user(runtime: Runtime, caller: Caller, user_id: str) -> None:
    caller.require(Permission.MANAGE, to="erase a user")
    async with _changing_user(runtime, caller, "user.erase", user_id) as (connection, writer):
        await directory.get_user(connection, user_id)
        await ownership.lock_for_writing(connection, writer, user_id, claim=False)
        await erase_users(connection, [user_id])


async def change_preferences(
    runtime: Runtime, caller: Caller, user_id: str, changes: preferences.PreferenceChanges
) -> preferences.Preferences:
    async with _changing_user(runtime, caller, "user.change_preferences", user_id) as (connection, writer):
        # These are the person's own choices, so passing them on does not claim a user who has no owner.
        await ownership.lock_for_writing(connection, writer, user_id, claim=False)
        await preferences.change_preferences(connection, user_id, changes)
        return await preferences.get_preferences(connection, user_id)


async def register_device(runtime: Runtime, caller: Caller, user_id: str, new: devices.NewDevice) -> devices.Device:
    async with _changing_user(runtime, caller, "user.register_device", user_id) as (connection, writer):
        return await devices.register_device(connection, runtime.keyring, user_id, new, writer)


async def remove_device(runtime: Runtime, caller: Caller, user_id: str, device_id: int) -> None:
    async with _changing_user(runtime, caller, "user.remove_device", user_id) as (connection, writer):
        await devices.remove_device(connection, user_id, device_id, writer)


async def transfer_users(runtime: Runtime, caller: Caller, transfer: Transfer) -> int:
    """Returns how many were moved. Many go in several transactions; after an interruption, ask for it again."""
    caller.require(Permission.ADMIN, to="give users to another producer")
    if transfer.user_id is not None:
        async with runtime.database.transaction() as connection:
            await directory.lock_users(connection, [transfer.user_id])
            detail = {"from": (await directory.get_user(connection, transfer.user_id)).owner, "to": transfer.to}
            await ownership.set_owner(connection, transfer.user_id, transfer.to)
            await audit(connection, caller.actor, "user.transfer", _audited_name(transfer.user_id), detail)
        return 1
    moved, after = 0, ""
    while True:
        async with runtime.database.transaction() as connection:
            page = await ownership.transfer_page(connection, transfer.owner, transfer.to, after, TRANSFER_PAGE)
            if not page:
                return moved
            detail = {"from": transfer.owner, "to": transfer.to}
            await audit(connection, caller.actor, "user.transfer", f"{len(page)} users", detail)
        moved, after = moved + len(page), max(page)


async def require_own_user(runtime: Runtime, caller: Caller, user_id: str) -> None:
    """For reading what only the user's owner, and the producers that may write for it, have a need to know."""
    async with runtime.database.autocommit() as connection:
        owner = await ownership.owner_of(connection, user_id)
        if owner not in (None, caller.name) and not (await _writer(connection, caller)).may_write(owner):
            raise ForbiddenError(f"this user {ownership.NOT_OURS}")


async def require_inbox_access(runtime: Runtime, caller: Caller, user_id: str) -> None:
    """An inbox holds every producer's words. `send` alone sees only its own, and `view` alone sees no content."""
    for permission in (Permission.SEND, Permission.VIEW):
        caller.require(permission, to="reach an inbox, which takes both send and view")
    await require_own_user(runtime, caller, user_id)


async def open_inbox(runtime: Runtime, caller: Caller, user_id: str, action: str) -> None:
    """Call it before handing out an inbox's content, or a token for it."""
    await require_inbox_access(runtime, caller, user_id)
    async with runtime.database.autocommit() as connection:
        await audit(connection, caller.actor, action, _audited_name(user_id))


async def cancel_notification(runtime: Runtime, caller: Caller, notification_id: int) -> None:
    """Only while its fan-out waits, as one with `send_after` does."""
    caller.require(Permission.MANAGE, to="cancel a notification")
    async with runtime.database.transaction() as connection:
        summary = await get_summary(connection, notification_id)
        if summary.fanned_out_at or not await cancel_if_waiting(connection, [notification_id]):
            raise ConflictError(f"notification {notification_id} no longer waits for its fan-out")
        await audit(connection, caller.actor, "notification.cancel", notification_id)


async def replay_deliveries(runtime: Runtime, caller: Caller, ids: Sequence[int]) -> list[int]:
    """Returns those of `ids` that were dead letters."""
    caller.require(Permission.MANAGE, to="replay dead letters")
    async with runtime.database.transaction() as connection:
        replayed = await dead_letters.replay_deliveries(connection, ids)
        await audit_each(connection, caller.actor, "delivery.replay", replayed)
    return replayed
