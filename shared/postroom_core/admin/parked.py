"""Takes a parked command in again."""

from collections.abc import Callable
from typing import Any

from postroom.errors import ConflictError
from postroom.results import Result, ResultStatus
from postroom_core.email.intake import EmailHandler
from postroom_core.intake.handler import CommandHandler
from postroom_core.intake.intake import Intake
from postroom_core.intake.parked import forget_parked, load_parked
from postroom_core.notifications.intake import NotificationHandler
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.logs import describe_error
from postroom_core.runtime.resources import Runtime

_KINDS: dict[str, Callable[[Runtime], CommandHandler[Any]]] = {
    EmailHandler.name: EmailHandler,
    NotificationHandler.name: NotificationHandler,
}


async def replay_parked(runtime: Runtime, parked_id: int) -> Result:
    """Of a whole array, the result is the first refusal, or else the first command's."""
    async with runtime.database.autocommit() as connection:
        kind, commands = await load_parked(connection, runtime.keyring, parked_id)
    intake = Intake(runtime, _KINDS[kind](runtime), delays_over_quota=True)
    try:
        results = await intake.take_in(commands)
    except Exception as error:
        if is_outage(error):
            raise
        raise ConflictError(f"it still fails, and stays parked: {' '.join(describe_error(error).values())}") from None
    finally:
        await intake.aclose()
    async with runtime.database.transaction() as connection:
        await forget_parked(connection, parked_id)
    refused = [result for result in results if result.status is ResultStatus.REFUSED]
    # An empty array holds nothing that is not stored already.
    return next(iter(refused or results), Result(status=ResultStatus.DUPLICATE))
