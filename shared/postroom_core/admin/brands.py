"""Operations on brands."""

from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import reads, requires
from postroom_core.config.cache import changing_configuration
from postroom_core.config.sections import Change
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.store.apply import put_brand
from postroom_core.templates.store.queries import get_brand, list_brands

list_all = reads(list_brands, Permission.VIEW, to="look at brands")
get = reads(get_brand, Permission.VIEW, to="look at brands")


@requires(Permission.MANAGE, to="change a brand")
async def put(runtime: Runtime, caller: Caller, brand: Brand) -> list[Change]:
    async with changing_configuration(runtime.database) as connection:
        changes = await put_brand(connection, brand)
        for change in changes:
            detail = {"detail": change.detail} if change.detail else None
            await audit(connection, caller.actor, f"brand.{change.action}", change.name, detail)
    return changes
