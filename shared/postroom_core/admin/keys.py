"""Operations on API keys. No caller can make a key that reaches further, or lasts longer, than it does itself."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import exists, func, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError, NotFoundError, PostroomError
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, ForbiddenError, Permission, with_implied
from postroom_core.access.keys import ApiKey, NewApiKey, create_key, keys_within, list_keys
from postroom_core.access.producers import DEFAULT_PRODUCER, MAX_LISTED, Producer, load_producers
from postroom_core.admin.operation import Reach, requires
from postroom_core.runtime.resources import Runtime
from postroom_core.tenants.directory import read_tenants
from postroom_core.tenants.scope import Tenants, as_tenants, in_tenants
from postroom_schema.tables.access import api_key
from postroom_schema.tables.email import email_message
from postroom_schema.tables.notifications import notification


@requires(Permission.ADMIN, to="list keys", reach=Reach.TENANTS)
async def list_all(runtime: Runtime, caller: Caller) -> list[ApiKey]:
    async with runtime.database.autocommit() as connection:
        return await list_keys(connection, caller.tenants)


@requires(Permission.ADMIN, to="create a key", reach=Reach.TENANTS)
async def create(
    runtime: Runtime,
    caller: Caller,
    name: str,
    permissions: Collection[Permission],
    tenants: Collection[str] | None = None,
    expires_at: datetime | None = None,
) -> NewApiKey:
    """Without `tenants` or `expires_at`, the key gets the caller's own."""
    bound_to = caller.tenants if tenants is None else frozenset(tenants)
    async with runtime.database.transaction() as connection:
        await _check_tenants(connection, caller, bound_to)
        await _check_name(connection, caller, name)
        await _check_entry(connection, name, permissions, bound_to)
        if expires_at and expires_at <= (await connection.execute(select(func.now()))).scalar_one():
            raise PostroomError("the expiry has already passed")
        if expires_at and caller.expires_at and expires_at > caller.expires_at:
            raise ForbiddenError("a key cannot outlive the key that creates it")
        return await create_key(connection, caller.actor, name, permissions, bound_to, expires_at or caller.expires_at)


async def _check_tenants(connection: AsyncConnection, caller: Caller, wanted: Tenants) -> None:
    if wanted is None:
        return
    if not 0 < len(wanted) <= MAX_LISTED:
        raise PostroomError(f"a key that is bound to tenants names between 1 and {MAX_LISTED:,} of them")
    # This comes first, so that a bound caller cannot learn which other tenants exist.
    if caller.tenants is not None and not wanted <= caller.tenants:
        raise ForbiddenError("a key can be bound only to tenants that are among yours")
    if unknown := sorted(wanted - (await read_tenants(connection, wanted)).keys()):
        raise PostroomError(f"there is no tenant named {unknown[0][:100]}")


async def _check_entry(
    connection: AsyncConnection, name: str, permissions: Collection[Permission], wanted: Tenants
) -> None:
    """A key is also kept to the tenants of its producer's entry, which could leave it none."""
    entry = (await load_producers(connection)).limits_of(name)
    if entry is None or wanted is None or entry.tenants is None or not wanted.isdisjoint(entry.tenants):
        return
    if entry.name == name or Permission.VIEW not in with_implied(permissions):
        raise PostroomError(
            f"the entry `{entry.name}` in `producers` allows none of these tenants, so the key could do nothing; "
            "give its name an entry that has them"
        )


async def _check_name(connection: AsyncConnection, caller: Caller, name: str) -> None:
    """A name brings its producer's senders, templates and quota, so a bound caller cannot take just any."""
    if caller.bound_to is None or name == caller.name:
        return
    entries = (await load_producers(connection)).by_name
    if (own := entries.get(caller.name)) and own != Producer(name=own.name, tenants=own.tenants):
        raise ForbiddenError("your producer has limits that another name would escape, so the key must have your name")
    if name in entries:
        entry_tenants = as_tenants(entries[name].tenants)
        taken = entry_tenants is None or not entry_tenants <= caller.bound_to
    else:
        taken = name == DEFAULT_PRODUCER or await _is_used_beyond(connection, name, caller.bound_to)
    if taken:
        raise ForbiddenError("that name belongs to a producer that is not confined to your tenants; choose another")


async def _is_used_beyond(connection: AsyncConnection, name: str, tenants: frozenset[str]) -> bool:
    of_its_keys = select(func.bool_and(keys_within(tenants))).where(
        api_key.c.name == name, api_key.c.revoked_at.is_(None)
    )
    if (all_within := await connection.scalar(of_its_keys)) is not None:
        return not all_within
    # A broker user needs neither an entry nor a key, so only what it has sent shows that the name is in use.
    sent = (
        exists().where(table.c.producer == name, ~in_tenants(table.c.tenant, tenants))
        for table in (email_message, notification)
    )
    return (await connection.execute(select(or_(*sent)))).scalar_one()


@requires(Permission.ADMIN, to="revoke a key", reach=Reach.TENANTS)
async def revoke(runtime: Runtime, caller: Caller, key_id: int) -> ApiKey:
    visible = (api_key.c.id == key_id) & keys_within(caller.tenants)
    async with runtime.database.transaction() as connection:
        change = update(api_key).where(visible).filter_by(revoked_at=None).values(revoked_at=func.now())
        if row := (await connection.execute(change.returning(api_key))).first():
            await audit(connection, caller.actor, "key.revoke", key_id, {"name": row.name}, tenants=row.tenants)
            return ApiKey.model_validate(row)
        if await connection.scalar(select(api_key.c.id).where(visible)):
            raise ConflictError(f"key {key_id} is already revoked")
        raise NotFoundError(f"there is no key {key_id}")
