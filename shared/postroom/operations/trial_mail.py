"""Mail that an operator sends to try something out. It travels like any other, so it tests the dispatchers too."""

from collections.abc import Mapping, Sequence

from pydantic_core import to_json
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.access.audit import audit
from postroom.access.callers import Caller
from postroom.email.intake import EmailKind
from postroom.email.outbox import NewMessage
from postroom.intake.command import OPERATOR_PRODUCER
from postroom.intake.intake import Intake, receive
from postroom.results import Refusal, Result, ResultStatus
from postroom.service.runtime import Runtime


async def send_trial_mail(
    runtime: Runtime, caller: Caller, action: str, target: str, fields: Mapping[str, object]
) -> Result:
    """QUEUED or SUPPRESSED; raises `Refusal` for anything else."""

    class Audited(EmailKind):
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
