"""Operations on the users of notifications, with their owners, preferences and devices."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import mask_address
from postroom.errors import NotFoundError
from postroom.notifications import Profile, User
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, ForbiddenError, Permission
from postroom_core.access.producers import EVERYONE_ELSE, load_producers
from postroom_core.admin.erasure.declared_rules import erase_users
from postroom_core.admin.operation import reads, requires
from postroom_core.notifications import devices, directory, ownership, preferences
from postroom_core.notifications.ownership import DirectoryWriter, Transfer
from postroom_core.runtime.resources import Runtime

# These users are locked while they move, and their notifications wait meanwhile.
TRANSFER_PAGE = 1000


def audit_target(user_id: str) -> str:
    """Many systems use the address as the user id, and the audit log must not hold an address."""
    return mask_address(user_id) if "@" in user_id else user_id


async def _writer(connection: AsyncConnection, caller: Caller) -> DirectoryWriter:
    # An admin may write every user, because it could make a key under any producer's name anyway.
    if caller.may(Permission.ADMIN):
        return DirectoryWriter(caller.name, (EVERYONE_ELSE,))
    return DirectoryWriter.of(await load_producers(connection), caller.name)


async def require_own_user(connection: AsyncConnection, caller: Caller, user_id: str) -> None:
    """Refuses a caller that neither owns the user nor may write the owner's users."""
    owner = await ownership.owner_of(connection, user_id)
    if owner not in (None, caller.name) and not (await _writer(connection, caller)).may_write(owner):
        raise ForbiddenError(f"this user {ownership.HAS_OTHER_OWNER}")


get = reads(directory.get_user, Permission.VIEW, to="look up a user")
find_ids = reads(directory.users_with_address, Permission.VIEW, to="look up a user")
list_owners = reads(ownership.count_by_owner, Permission.VIEW, to="list the owners of users")
list_competing_producers = reads(ownership.competing_producers, Permission.VIEW, to="list the owners of users")


@requires(Permission.VIEW, to="look up a user")
async def find(runtime: Runtime, caller: Caller, text: str, *, limit: int) -> tuple[list[directory.StoredUser], int]:
    """Returns the user with this id, then up to `limit` users with this address, and how many more have it."""
    found = []
    async with runtime.database.autocommit() as connection:
        sharing = await directory.users_with_address(connection, text) if "@" in text else ()
        for user_id in dict.fromkeys(filter(None, (text, *sharing[:limit]))):
            with suppress(NotFoundError):
                found.append(await directory.get_user(connection, user_id))
    return found, len(sharing[limit:])


@requires(Permission.VIEW, Permission.SEND, to="read preferences")
async def get_preferences(runtime: Runtime, caller: Caller, user_id: str) -> preferences.Preferences:
    async with runtime.database.autocommit() as connection:
        if caller.only_producer:
            await require_own_user(connection, caller, user_id)
        return await preferences.get_preferences(connection, user_id)


@requires(Permission.VIEW, Permission.SEND, to="list devices")
async def list_devices(runtime: Runtime, caller: Caller, user_id: str) -> list[devices.Device]:
    async with runtime.database.autocommit() as connection:
        if caller.only_producer:
            await require_own_user(connection, caller, user_id)
        return await devices.list_devices(connection, user_id)


@asynccontextmanager
async def _changing_user(
    runtime: Runtime, caller: Caller, action: str, user_id: str
) -> AsyncIterator[tuple[AsyncConnection, DirectoryWriter]]:
    async with runtime.database.transaction() as connection:
        yield connection, await _writer(connection, caller)
        await audit(connection, caller.actor, action, audit_target(user_id))


# `send` is enough for these, because a command can change a user too.
@requires(Permission.SEND, Permission.MANAGE, to="change a user")
async def replace(runtime: Runtime, caller: Caller, user_id: str, profile: Profile) -> directory.StoredUser:
    async with _changing_user(runtime, caller, "user.replace", user_id) as (connection, writer):
        return await directory.replace_user(connection, user_id, profile, writer)


@requires(Permission.SEND, Permission.MANAGE, to="change a user")
async def merge(runtime: Runtime, caller: Caller, users: Sequence[User]) -> None:
    target = users[0].user_id if len(users) == 1 else f"{len(users)} users"
    async with _changing_user(runtime, caller, "user.merge", target) as (connection, writer):
        await directory.merge_users(connection, users, writer)


@requires(Permission.MANAGE, to="erase a user")
async def erase(runtime: Runtime, caller: Caller, user_id: str) -> None:
    async with _changing_user(runtime, caller, "user.erase", user_id) as (connection, writer):
        await directory.get_user(connection, user_id)
        await ownership.lock_for_writing(connection, writer, user_id, claim=False)
        await erase_users(connection, [user_id])


@requires(Permission.SEND, Permission.MANAGE, to="change a user")
async def change_preferences(
    runtime: Runtime, caller: Caller, user_id: str, changes: preferences.PreferenceChanges
) -> preferences.Preferences:
    async with _changing_user(runtime, caller, "user.change_preferences", user_id) as (connection, writer):
        # These are the person's own choices, so passing them on does not claim a user who has no owner.
        await ownership.lock_for_writing(connection, writer, user_id, claim=False)
        await preferences.change_preferences(connection, user_id, changes)
        return await preferences.get_preferences(connection, user_id)


@requires(Permission.SEND, Permission.MANAGE, to="change a user")
async def register_device(runtime: Runtime, caller: Caller, user_id: str, new: devices.NewDevice) -> devices.Device:
    async with _changing_user(runtime, caller, "user.register_device", user_id) as (connection, writer):
        return await devices.register_device(connection, runtime.keyring, user_id, new, writer)


@requires(Permission.SEND, Permission.MANAGE, to="change a user")
async def remove_device(runtime: Runtime, caller: Caller, user_id: str, device_id: int) -> None:
    async with _changing_user(runtime, caller, "user.remove_device", user_id) as (connection, writer):
        await devices.remove_device(connection, user_id, device_id, writer)


@requires(Permission.ADMIN, to="give users to another producer")
async def transfer(runtime: Runtime, caller: Caller, wanted: Transfer) -> int:
    """Returns how many users moved. Each page of users is one transaction, so repeat an interrupted call."""
    if wanted.user_id is not None:
        async with runtime.database.transaction() as connection:
            await directory.lock_users(connection, [wanted.user_id])
            detail = {"from": (await directory.get_user(connection, wanted.user_id)).owner, "to": wanted.to}
            await ownership.set_owner(connection, wanted.user_id, wanted.to)
            await audit(connection, caller.actor, "user.transfer", audit_target(wanted.user_id), detail)
        return 1
    moved, after = 0, ""
    while True:
        async with runtime.database.transaction() as connection:
            page = await ownership.transfer_page(connection, wanted.owner, wanted.to, after, TRANSFER_PAGE)
            if not page:
                return moved
            detail = {"from": wanted.owner, "to": wanted.to}
            await audit(connection, caller.actor, "user.transfer", f"{len(page)} users", detail)
        moved, after = moved + len(page), max(page)
