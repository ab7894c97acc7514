"""Narrows a caller to the one tenant that a request names."""

import re
from collections.abc import Sequence
from dataclasses import replace

from postroom.commands import TENANT_NAME
from postroom.errors import NotFoundError
from postroom_core.access.callers import Caller, ForbiddenError
from postroom_core.runtime.resources import Runtime
from postroom_core.tenants.directory import has_tenants, read_tenants
from postroom_core.tenants.scope import covers


async def choose_tenant(runtime: Runtime, caller: Caller, name: str | None) -> Caller:
    """A bound caller gets the same answer for another's tenant as for one that does not exist."""
    if name is None:
        return caller
    if not covers(caller.bound_to, name):
        raise ForbiddenError("that tenant is not among yours")
    async with runtime.database.autocommit() as connection:
        if not (re.fullmatch(TENANT_NAME, name) and await read_tenants(connection, [name])):
            raise NotFoundError("there is no tenant with that name")
    return replace(caller, chosen_tenant=name)


async def has_choice(runtime: Runtime, callers: Sequence[Caller]) -> bool:
    """Whether these callers together can see more than one tenant."""
    if all(caller.bound_to is not None for caller in callers):
        return len({name for caller in callers for name in caller.bound_to or ()}) > 1
    async with runtime.database.autocommit() as connection:
        return await has_tenants(connection)
