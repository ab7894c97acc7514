"""Operations on API keys."""

from collections.abc import Collection

from postroom_core.access.callers import Caller, Permission
from postroom_core.access.keys import ApiKey, NewApiKey, create_key, list_keys, revoke_key
from postroom_core.admin.operation import reads, requires
from postroom_core.runtime.resources import Runtime

list_all = reads(list_keys, Permission.ADMIN, to="list keys")


@requires(Permission.ADMIN, to="create a key")
async def create(runtime: Runtime, caller: Caller, name: str, permissions: Collection[Permission]) -> NewApiKey:
    async with runtime.database.transaction() as connection:
        return await create_key(connection, caller.actor, name, permissions)


@requires(Permission.ADMIN, to="revoke a key")
async def revoke(runtime: Runtime, caller: Caller, key_id: int) -> ApiKey:
    async with runtime.database.transaction() as connection:
        return await revoke_key(connection, caller.actor, key_id)
