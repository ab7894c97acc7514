"""Decides each command's tenant, and refuses one that its key or producer may not send for. Every way in ends here."""

import re
from collections.abc import Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import DEFAULT_TENANT, TENANT_NAME
from postroom.results import Reason
from postroom_core.access.producers import Producers
from postroom_core.intake.command import Command
from postroom_core.intake.decoder import UNREAD_TENANT
from postroom_core.tenants.directory import UNKNOWN_TENANT, TenantCache, has_tenants, missing_tenants
from postroom_core.tenants.scope import NO_TENANT, covers, implied_tenant, intersect

_NAME = re.compile(TENANT_NAME)
_REQUIRED = Reason(code="tenant_required", field="tenant", message="is required of a producer that has several")
_NOT_ALLOWED = Reason(code="tenant_not_allowed", field="tenant", message="is not one that this request may send for")
_NONE_ALLOWED = Reason(
    code="tenant_not_allowed", field="tenant", message="the producer's entry allows none of this request's tenants"
)


def assign_tenant(command: Command, producers: Producers) -> Reason | None:
    """Sets `tenant`, without asking whether that one exists. Returns the reason if the command must be refused."""
    allowed = intersect(command.allowed_tenants, producers.tenants_of(command.producer))
    named = command.fields.get("tenant")
    # A refusal shows who the mail was for, so it is filed under a tenant only if it can be no other's.
    command.tenant = min(allowed) if allowed and len(allowed) == 1 else NO_TENANT
    command.is_bound = allowed is not None
    if allowed is not None and not allowed:
        return _NONE_ALLOWED
    if named is None and (named := command.parked_for or implied_tenant(allowed)) is None:
        return _REQUIRED
    if not (isinstance(named, str) and _NAME.fullmatch(named)):
        return UNKNOWN_TENANT
    if not covers(allowed, named):
        return _NOT_ALLOWED
    command.tenant = named
    return None


async def assign_tenants(
    connection: AsyncConnection, cache: TenantCache, producers: Producers, commands: Sequence[Command]
) -> dict[Command, Reason]:
    """Sets `tenant` in each command, and returns the reasons why some must be refused."""
    refused = {command: reason for command in commands if (reason := assign_tenant(command, producers))}
    known = await cache.look_up(connection, (command.tenant for command in commands if command.tenant != NO_TENANT))
    for command in commands:
        if command.tenant not in known:
            # A tenant that is later given this name must not inherit the refusal.
            command.tenant = NO_TENANT
            refused.setdefault(command, UNKNOWN_TENANT)
    unread = [one for one in refused if not one.is_bound and one.fields.get("tenant") == UNREAD_TENANT]
    if unread and not await has_tenants(connection):
        for command in unread:
            command.tenant = DEFAULT_TENANT
    return refused


async def of_deleted_tenants(connection: AsyncConnection, commands: Sequence[Command]) -> set[Command]:
    """Call it in the transaction that stores the commands. Those that it returns now belong to no tenant."""
    gone = await missing_tenants(connection, {command.tenant for command in commands} - {NO_TENANT})
    late = {command for command in commands if command.tenant in gone}
    for command in late:
        command.tenant = NO_TENANT
    return late
