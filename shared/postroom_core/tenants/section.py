"""Stores tenants, whether they come from the `tenants` section of a file or from the API."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import address_key
from postroom_core.config.sections import Keep, Section, changed_fields, settings_json
from postroom_core.tenants.directory import Tenant
from postroom_schema.tables.tenants import tenant as tenant_table


def _row(tenant: Tenant) -> dict[str, Any]:
    sender = tenant.sender
    return {
        "name": tenant.name,
        "settings": settings_json(tenant, "name"),
        "brand": tenant.brand,
        "provider": tenant.provider,
        "sender": sender and address_key(sender.address),
        "sender_domain": sender and sender.domain,
    }


TENANTS = Section[Tenant](
    "tenant",
    tenant_table,
    row=_row,
    # Removing a tenant erases its data, which a slip in a file must never do.
    if_absent=Keep(),
    describe_change=lambda before, after: changed_fields(before, after).replace("from_", "from"),
)


async def load_tenants(connection: AsyncConnection) -> dict[str, Tenant]:
    """Reads them all, except those that are being deleted. The send path uses `TenantCache` instead."""
    columns = tenant_table.c
    rows = await connection.execute(select(columns.name, columns.settings).where(~columns.deleting))
    return {name: Tenant.model_validate(settings | {"name": name}) for name, settings in rows}


async def names_being_deleted(connection: AsyncConnection) -> list[str]:
    return list(await connection.scalars(select(tenant_table.c.name).where(tenant_table.c.deleting)))
