"""Operations on parked commands, which are those that crashed intake or are sealed to an unknown key."""

from collections.abc import Callable
from typing import Any

from postroom.errors import ConflictError
from postroom.results import Result, ResultStatus
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.address_searches import audit_search
from postroom_core.admin.operation import Reach, reads, requires
from postroom_core.email.intake import EmailHandler
from postroom_core.intake.handler import CommandHandler
from postroom_core.intake.intake import Intake
from postroom_core.intake.parked import (
    ParkedCommand,
    count_for_unknown_keys,
    delete_parked,
    find_parked,
    load_parked,
    require_parked,
)
from postroom_core.notifications.intake import NotificationHandler
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.keyring import UnknownKeyError
from postroom_core.runtime.logs import describe_error
from postroom_core.runtime.resources import Runtime

_HANDLERS: dict[str, Callable[[Runtime], CommandHandler[Any]]] = {
    EmailHandler.name: EmailHandler,
    NotificationHandler.name: NotificationHandler,
}

count_unopened = reads(count_for_unknown_keys, Permission.VIEW, to="list parked commands")


@requires(Permission.VIEW, to="list parked commands", reach=Reach.TENANTS)
async def find(
    runtime: Runtime, caller: Caller, /, *, address: str | None = None, **wanted: Any
) -> list[ParkedCommand]:
    """It takes the keywords of `find_parked`."""
    await audit_search(runtime, caller, "parked commands", address)
    async with runtime.database.autocommit() as connection:
        return await find_parked(connection, caller.visibility, address=address, **wanted)


@requires(Permission.MANAGE, to="replay a parked command", reach=Reach.TENANTS)
async def replay(runtime: Runtime, caller: Caller, parked_id: int) -> Result:
    """For a parked array, it returns the first refusal, or else the first command's result."""
    # Intake commits by itself, so the audit entry is written first. It may record a failed try, but misses no success.
    async with runtime.database.transaction() as connection:
        tenants = await require_parked(connection, caller.visibility, parked_id)
        try:
            kind, commands = await load_parked(connection, runtime.keyring, parked_id)
        except UnknownKeyError as error:
            raise ConflictError(f"it stays parked: {error}") from None
        await audit(connection, caller, "parked.replay", parked_id, tenants=tenants)
    intake = Intake(runtime, _HANDLERS[kind](runtime), delays_over_quota=True)
    try:
        results = await intake.take_in(commands)
    except Exception as error:
        if is_outage(error):
            raise
        raise ConflictError(f"it still fails, and stays parked: {' '.join(describe_error(error).values())}") from None
    finally:
        await intake.aclose()
    async with runtime.database.transaction() as connection:
        await delete_parked(connection, parked_id)
    refused = [result for result in results if result.status is ResultStatus.REFUSED]
    # An empty array leaves nothing to store, which is also what DUPLICATE means.
    return next(iter(refused or results), Result(status=ResultStatus.DUPLICATE))


@requires(Permission.MANAGE, to="discard a parked command", reach=Reach.TENANTS)
async def discard(runtime: Runtime, caller: Caller, parked_id: int) -> None:
    async with runtime.database.transaction() as connection:
        tenants = await require_parked(connection, caller.visibility, parked_id)
        await delete_parked(connection, parked_id)
        await audit(connection, caller, "parked.discard", parked_id, tenants=tenants)
