"""Mail that an operator sends to try something out. It travels like any other, so it tests the dispatchers too."""

from collections.abc import Mapping, Sequence

from pydantic_core import to_json
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import Refusal, Result, ResultStatus
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller
from postroom_core.access.producers import OPERATOR_PRODUCER
from postroom_core.email.intake import EmailHandler
from postroom_core.email.outbox import NewMessage
from postroom_core.intake.intake import Intake, receive
from postroom_core.runtime.resources import Runtime


async def send_trial_mail(
    runtime: Runtime, caller: Caller, action: str, target: str, fields: Mapping[str, object]
) -> Result:
    """QUEUED or SUPPRESSED; raises `Refusal` for anything else."""

    class Audited(EmailHandler):
        async def store(self, connection: AsyncConnection, drafts: Sequence[NewMessage]) -> None:
            await super().store(connection, drafts)
            await audit(connection, caller.actor, action, target, {"message": str(drafts[0].id)})

    command = {name: value for name, value in fields.items() if value is not None} | {"source": caller.actor[:200]}
    kind = Audited(runtime)
    try:
        (result,) = await Intake(runtime, kind).take_in(receive(to_json(command), OPERATOR_PRODUCER).commands)
    finally:
        await kind.close()
    if result.status is ResultStatus.REFUSED:
        raise Refusal(result.reasons)
    return result
