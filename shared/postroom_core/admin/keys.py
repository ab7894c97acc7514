"""Operations on API keys."""

from collections.abc import Collection

from sqlalchemy import func, select, update

from postroom.errors import ConflictError, NotFoundError
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.keys import ApiKey, NewApiKey, create_key, list_keys
from postroom_core.admin.operation import reads, requires
from postroom_core.runtime.resources import Runtime
from postroom_schema.tables.access import api_key

list_all = reads(list_keys, Permission.ADMIN, to="list keys")


@requires(Permission.ADMIN, to="create a key")
async def create(runtime: Runtime, caller: Caller, name: str, permissions: Collection[Permission]) -> NewApiKey:
    async with runtime.database.transaction() as connection:
        return await create_key(connection, caller.actor, name, permissions)


@requires(Permission.ADMIN, to="revoke a key")
async def revoke(runtime: Runtime, caller: Caller, key_id: int) -> ApiKey:
    async with runtime.database.transaction() as connection:
        change = update(api_key).filter_by(id=key_id, revoked_at=None).values(revoked_at=func.now())
        if row := (await connection.execute(change.returning(api_key))).first():
            await audit(connection, caller.actor, "key.revoke", key_id, {"name": row.name})
            return ApiKey.model_validate(row)
        if await connection.scalar(select(api_key.c.id).filter_by(id=key_id)):
            raise ConflictError(f"key {key_id} is already revoked")
        raise NotFoundError(f"there is no key {key_id}")
