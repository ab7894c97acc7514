"""The stored tenants. A process reads only those that it meets, so their number does not slow it down."""

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import Mailbox, parse_mailbox
from postroom.commands import DEFAULT_TENANT
from postroom.errors import NotFoundError
from postroom.results import Reason
from postroom_core.config.cache import ConfigCache
from postroom_core.config.sections import ConfigModel, Slug

UNKNOWN_TENANT = Reason(code="unknown_tenant", field="tenant", message="names no tenant")

# The result is cached, because every mail of a tenant needs it.
_parse_sender = lru_cache(maxsize=65_536)(parse_mailbox)


def _check_sender(text: str) -> str:
    _parse_sender(text.strip())
    return text.strip()


class Tenant(ConfigModel):
    """A product or a customer. Its mail takes these settings wherever a command names none."""

    model_config = ConfigDict(serialize_by_alias=True)

    name: Slug
    brand: Slug | None = Field(None, description="The brand of its mail.")
    from_: Annotated[str, AfterValidator(_check_sender)] | None = Field(
        None, alias="from", description="The From of its mail, as `address` or `Name <address>`."
    )
    provider: Slug | None = Field(None, description="The provider of its mail.")

    @property
    def sender(self) -> Mailbox | None:
        return _parse_sender(self.from_) if self.from_ else None


_DEFAULT = Tenant(name=DEFAULT_TENANT)
# The first part reads no row. It takes a lock on the table that blocks nobody, and does so before the statement's
# snapshot. So a transaction either sees that a tenant is being deleted, or the deletion sees its lock and waits for it.
_READ = text("""
    WITH announced AS (SELECT FROM tenant WHERE false FOR KEY SHARE)
    SELECT name, CAST(settings AS text) FROM tenant WHERE name = ANY (:names) AND NOT deleting
""")
_FIRST_ID = text("SELECT first_id FROM tenant WHERE name = :name AND NOT deleting")
_READERS = text("""
    SELECT virtualtransaction FROM pg_locks
    WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND relation = CAST('tenant' AS regclass) AND mode = 'RowShareLock'
""")


async def _read(connection: AsyncConnection, names: set[str]) -> dict[str, str]:
    found = {DEFAULT_TENANT: "{}"} if DEFAULT_TENANT in names else {}
    if others := names - {DEFAULT_TENANT}:
        found.update((await connection.execute(_READ, {"names": list(others)})).all())
    return found


async def read_tenants(connection: AsyncConnection, names: Iterable[str]) -> dict[str, Tenant]:
    """Leaves out the names that are unknown, and the tenants that are being deleted.

    Call it in a transaction that adds a tenant's rows. Deleting the tenant then waits for those rows, and erases them.
    """
    found = await _read(connection, set(names))
    return {name: Tenant.model_validate(json.loads(settings) | {"name": name}) for name, settings in found.items()}


async def missing_tenants(connection: AsyncConnection, names: set[str]) -> set[str]:
    """Works like `read_tenants`, but parses no settings, and returns the names that it leaves out."""
    return names - (await _read(connection, names)).keys()


async def require_tenant(connection: AsyncConnection, name: str) -> None:
    """Works like `read_tenants`, and raises `NotFoundError`."""
    if await missing_tenants(connection, {name}):
        raise NotFoundError("there is no tenant with that name")


async def first_id_of(connection: AsyncConnection, name: str) -> int | None:
    """Returns None if there is no such tenant. Each of its deliveries has a higher id."""
    return 0 if name == DEFAULT_TENANT else await connection.scalar(_FIRST_ID, {"name": name})


async def exists_since(connection: AsyncConnection, name: str, delivery_id: int) -> bool:
    """False once the tenant that had this name at that id has been deleted, even if a new one has the name now."""
    first_id = await first_id_of(connection, name)
    return first_id is not None and first_id <= delivery_id


async def open_readers(connection: AsyncConnection) -> set[str]:
    """Returns the ids of the transactions that have called `read_tenants` and have not ended."""
    return set(await connection.scalars(_READERS))


async def has_tenants(connection: AsyncConnection) -> bool:
    return bool(await connection.scalar(text("SELECT EXISTS (SELECT FROM tenant)")))


async def _nothing_read_yet(_: AsyncConnection) -> dict[str, Tenant]:
    return {}


class TenantCache:
    """Unknown names are not remembered, so adding a tenant need not invalidate the configuration of every process."""

    def __init__(self) -> None:
        self._known = ConfigCache(_nothing_read_yet)

    async def look_up(self, connection: AsyncConnection, names: Iterable[str]) -> dict[str, Tenant]:
        wanted, known = set(names), await self._known.current(connection)
        if missing := {name for name in wanted if name not in known}:
            known.update(await read_tenants(connection, missing))
        return {name: known[name] for name in wanted if name in known}

    async def get(self, connection: AsyncConnection, name: str) -> Tenant | None:
        if name == DEFAULT_TENANT:
            return _DEFAULT
        return (await self._known.current(connection)).get(name) or (await self.look_up(connection, [name])).get(name)
