"""The link with which `postroom dev` lets its user into the console."""

from collections.abc import Mapping

from postroom_api.console.sessions import sign_in_link
from postroom_core.access.callers import Permission
from postroom_core.access.keys import create_key, list_keys
from postroom_core.runtime.resources import Runtime

KEY_NAME = "dev"


async def console_link(environ: Mapping[str, str], console_url: str) -> str:
    """For an admin key that is made at the first start, and whose secret nobody ever sees."""
    async with Runtime(environ) as runtime, runtime.database.transaction() as connection:
        usable = (
            key
            for key in await list_keys(connection)
            if key.name == KEY_NAME and Permission.ADMIN in key.permissions and not key.revoked_at
        )
        key = next(usable, None) or await create_key(connection, "postroom dev", KEY_NAME, [Permission.ADMIN])
        return await sign_in_link(connection, console_url, int(key.id))
