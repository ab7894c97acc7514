"""Passes a submitted mail to intake, and turns the result into an SMTP reply."""

import asyncio
from collections.abc import Sequence

from postroom.addresses import one_line
from postroom.results import Reason, Refusal, ResultStatus
from postroom_core.email.intake import EmailHandler
from postroom_core.intake.command import Command
from postroom_core.intake.decoder import DecodedCommand
from postroom_core.intake.intake import COMMANDS, Intake
from postroom_core.runtime.loops import retry_while_database_down
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.worker import WORKERS, TimeLimitError
from postroom_enqueue.submission.mail_data import SMALL_MAIL_BYTES
from postroom_enqueue.submission.translation import SOURCE, translate

# This is long enough for the pool to drop the dead connections that a restart of PostgreSQL leaves.
OUTAGE_WAIT_SECONDS = 5.0
MAX_REASON_LINES = 10
# Translating a mail takes several times its size in memory.
TRANSLATED_AT_ONCE = 2
TRANSLATE_SECONDS = 10.0

_CODES = {
    # The first two are temporary, so the client should keep the mail and try again.
    "no_provider": "451 4.3.5",
    "quota_exceeded": "451 4.7.1",
    "too_large": "552 5.3.4",
    "sender_not_allowed": "550 5.7.1",
    "cannot_reassemble": "554 5.6.1",
}
_HEADER_OF_FIELD = {"category": "X-Postroom-Category", "idempotency_key": "X-Postroom-Idempotency-Key"}


class SubmissionHandler:
    def __init__(self, runtime: Runtime) -> None:
        self._intake = Intake(runtime, EmailHandler(runtime))
        self._translating = asyncio.Semaphore(TRANSLATED_AT_ONCE)

    async def submit(self, data: bytes, sender: str, recipients: Sequence[str], producer: str) -> str:
        """Returns the SMTP reply after the commit."""
        try:
            command = await self._translate(data, sender, recipients, producer)
        except Refusal as refusal:
            # This is stored like any other refusal, because many applications throw the reply away.
            known = {"envelope": list(recipients), "source": SOURCE}
            command = Command(DecodedCommand(fields=known, flaws=tuple(refusal.reasons)), producer)
        # A mail that crashes intake is not parked. The client gets a 4xx, keeps the mail and tries again.
        (result,) = await retry_while_database_down(
            lambda: self._intake.take_in([command]), give_up=lambda waited: waited > OUTAGE_WAIT_SECONDS
        )
        COMMANDS.labels(self._intake.handler.name, result.status).inc()
        if result.status is ResultStatus.REFUSED:
            return _refusal_reply(result.reasons)
        return f"250 2.0.0 {result.status} {result.message_id}"

    async def _translate(self, data: bytes, sender: str, recipients: Sequence[str], producer: str) -> Command:
        if len(data) <= SMALL_MAIL_BYTES:
            async with self._translating:
                return await asyncio.to_thread(translate, data, sender, recipients, producer)
        try:
            async with WORKERS.lease(producer) as worker:
                return await worker.run(TRANSLATE_SECONDS, translate, data, sender, list(recipients), producer)
        except TimeLimitError:
            problem = f"the mail takes more than {TRANSLATE_SECONDS:g} seconds to take apart"
            raise Refusal.because("render_timeout", None, problem) from None

    async def close(self) -> None:
        await self._intake.aclose()


def _refusal_reply(reasons: Sequence[Reason]) -> str:
    """Gives each reason a line. Reasons name a field but never quote its value, so a client may log them."""
    code, detail = _CODES.get(reasons[0].code, "550 5.6.0").split()
    lines = []
    for reason in reasons[:MAX_REASON_LINES]:
        subject = f"{_HEADER_OF_FIELD.get(reason.field, reason.field)}: " if reason.field else ""
        line = one_line(f"{detail} {subject}{reason.message} ({reason.code})")
        lines.append(line.encode("ascii", "replace").decode())
    return "".join(f"{code}-{line}\r\n" for line in lines[:-1]) + f"{code} {lines[-1]}"
