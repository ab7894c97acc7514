"""Operations on brands."""

from postroom.access.audit import audit
from postroom.access.callers import Caller, Permission
from postroom.configuration import Change, changing_configuration
from postroom.service.runtime import Runtime
from postroom.templates.brand import Brand
from postroom.templates.brand_store import put_brand


async def put(runtime: Runtime, caller: Caller, brand: Brand) -> list[Change]:
    """Adds or replaces it."""
    caller.require(Permission.MANAGE, to="change a brand")
    async with changing_configuration(runtime.database) as connection:
        changes = await put_brand(connection, brand)
        for change in changes:
            detail = {"detail": change.detail} if change.detail else None
            await audit(connection, caller.actor, f"brand.{change.action}", change.name, detail)
    return changes
