"""Keeps an operation that is given the ids of mail, notifications or other deliveries to the caller's tenants."""

from collections.abc import Iterable

from sqlalchemy import BigInteger, any_, cast, select
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.access.callers import Caller
from postroom_core.tenants.scope import in_tenants
from postroom_schema.tables.delivery import delivery


async def visible_ids(connection: AsyncConnection, caller: Caller, ids: Iterable[int]) -> list[int]:
    """Leaves out the deliveries of other tenants."""
    if caller.tenants is None:
        return list(ids)
    listed = delivery.c.id == any_(cast(list(ids), ARRAY(BigInteger)))
    query = select(delivery.c.id).where(listed, in_tenants(delivery.c.tenant, caller.tenants))
    return list(await connection.scalars(query.order_by(delivery.c.id)))


async def require_visible(connection: AsyncConnection, caller: Caller, noun: str, id: int) -> None:
    """Another tenant's delivery gets the same answer as one that does not exist."""
    if not await visible_ids(connection, caller, [id]):
        raise NotFoundError(f"there is no {noun} {id}")
