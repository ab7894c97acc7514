"""The directory: users, their preferences and their devices."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends
from pydantic import BaseModel

from postroom.notifications import MAX_NAMED_RECIPIENTS, Profile, User, UserId
from postroom_api.dependencies import Admin, Manager, Needs, Shared, Viewer, ViewerOrSender
from postroom_api.pagination import Page
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin import notifications as operations
from postroom_core.email.lookup import parse_id
from postroom_core.notifications import devices, directory, ownership, preferences

router = APIRouter(prefix="/users", tags=["users"])
owners_router = APIRouter(prefix="/user-owners", tags=["users"])

SenderOrManager = Annotated[Caller, Depends(Needs((Permission.SEND, Permission.MANAGE)))]


class Transferred(BaseModel, frozen=True):
    moved: int


async def _user_reader(backend: Shared, caller: ViewerOrSender, user_id: UserId) -> Caller:
    if caller.only_producer:
        await operations.require_own_user(backend.runtime, caller, user_id)
    return caller


UserReader = Annotated[Caller, Depends(_user_reader)]


@owners_router.get("")
async def list_user_owners(backend: Shared, _: Viewer) -> Page[ownership.OwnerCount]:
    """How many users each producer owns."""
    async with backend.database.autocommit() as connection:
        return Page(items=await ownership.count_by_owner(connection))


@owners_router.post("/transfer")
async def transfer_users(backend: Shared, caller: Admin, transfer: ownership.Transfer) -> Transferred:
    """Give one user, all users of a producer, or all users without an owner to a producer."""
    return Transferred(moved=await operations.transfer_users(backend.runtime, caller, transfer))


@router.post("", status_code=204)
async def merge_users(
    backend: Shared,
    caller: SenderOrManager,
    users: Annotated[list[User], Body(min_length=1, max_length=MAX_NAMED_RECIPIENTS)],
) -> None:
    """Add or update users, all or none. What an entry leaves out stays as it is."""
    await operations.merge_users(backend.runtime, caller, users)


@router.put("/{user_id}")
async def replace_user(
    backend: Shared, caller: SenderOrManager, user_id: UserId, profile: Profile
) -> directory.StoredUser:
    """What is left out is forgotten. Preferences, devices and the inbox stay."""
    return await operations.replace_user(backend.runtime, caller, user_id, profile)


@router.get("/{user_id}")
async def get_user(backend: Shared, _: Viewer, user_id: UserId) -> directory.StoredUser:
    async with backend.database.autocommit() as connection:
        return await directory.get_user(connection, user_id)


@router.delete("/{user_id}", status_code=204)
async def erase_user(backend: Shared, caller: Manager, user_id: UserId) -> None:
    """With their preferences, devices, inbox, digests and decisions. Mail that has been sent is not touched."""
    await operations.erase_user(backend.runtime, caller, user_id)


@router.get("/{user_id}/preferences")
async def get_preferences(backend: Shared, _: UserReader, user_id: UserId) -> preferences.Preferences:
    """Every topic and channel, with the defaults filled in."""
    async with backend.database.autocommit() as connection:
        return await preferences.get_preferences(connection, user_id)


@router.patch("/{user_id}/preferences")
async def change_preferences(
    backend: Shared, caller: SenderOrManager, user_id: UserId, changes: preferences.PreferenceChanges
) -> preferences.Preferences:
    return await operations.change_preferences(backend.runtime, caller, user_id, changes)


@router.get("/{user_id}/devices")
async def list_devices(backend: Shared, _: UserReader, user_id: UserId) -> Page[devices.Device]:
    async with backend.database.autocommit() as connection:
        return Page(items=await devices.list_devices(connection, user_id))


@router.post("/{user_id}/devices", status_code=201)
async def register_device(
    backend: Shared, caller: SenderOrManager, user_id: UserId, device: devices.NewDevice
) -> devices.Device:
    """A known token keeps its id, is switched on again, and passes to this user."""
    return await operations.register_device(backend.runtime, caller, user_id, device)


@router.delete("/{user_id}/devices/{device_id}", status_code=204)
async def remove_device(backend: Shared, caller: SenderOrManager, user_id: UserId, device_id: str) -> None:
    await operations.remove_device(backend.runtime, caller, user_id, parse_id(device_id))
