"""Operations that relate stored templates and brands to configuration files."""

from collections.abc import Collection

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import Reach, reads, requires
from postroom_core.config.ownership import listings_on
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.store.export import Export, export_templates


async def _owner_of(connection: AsyncConnection, section: str, name: str) -> str | None:
    """Returns the id of the file that manages the entry, or that file's machine and path if it has no id."""
    return next((listing.file for listing in await listings_on(connection, section, name)), None)


get_owner = reads(_owner_of, Permission.VIEW, to="see which file manages an entry")


@requires(Permission.VIEW, to="export templates", reach=Reach.SHARED)
async def export(
    runtime: Runtime, caller: Caller, names: Collection[str] = (), *, file_id: str | None = None, inline: bool = False
) -> Export:
    if file_id:
        # A file may be named after the tenant that it sets up.
        get_owner.check(caller)
    async with runtime.database.autocommit() as connection:
        return await export_templates(connection, caller.bound_to, names, file_id=file_id, inline=inline)
