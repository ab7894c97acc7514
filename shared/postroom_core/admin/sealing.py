"""Operations on the key that producers seal commands to."""

from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import Reach, requires
from postroom_core.intake.sealing_keys import KeyUse, PublicKey, find_uses, public_key
from postroom_core.runtime.resources import Runtime


@requires(*Permission, to="read the sealing key", reach=Reach.SHARED)
async def get_public_key(runtime: Runtime, caller: Caller) -> PublicKey:
    return public_key(runtime.keyring)


@requires(Permission.VIEW, to="see which producers seal commands")
async def list_uses(runtime: Runtime, caller: Caller) -> list[KeyUse]:
    async with runtime.database.autocommit() as connection:
        return await find_uses(connection, runtime.keyring)
