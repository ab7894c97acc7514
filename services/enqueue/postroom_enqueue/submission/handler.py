"""Passes a submitted mail to intake, and turns the result into an SMTP reply."""

import asyncio
from collections.abc import Sequence

from postroom.addresses import one_line
from postroom.results import Reason, Refusal, Result, ResultStatus
from postroom_core.access.callers import Caller
from postroom_core.intake.command import Command
from postroom_core.intake.decoder import UNREAD_TENANT, DecodedCommand
from postroom_core.intake.intake import COMMANDS, Intake
from postroom_core.runtime.loops import retry_while_database_down
from postroom_core.runtime.resources import Runtime
from postroom_core.smtp_server.connection import OUTAGE_WAIT_SECONDS
from postroom_core.smtp_server.mail_data import SMALL_MAIL_BYTES
from postroom_enqueue.submission.envelope import Envelope
from postroom_enqueue.submission.mail_headers import tenant_of_refused
from postroom_enqueue.submission.translation import SOURCE, SubmittedMailHandler, translate

MAX_REASON_LINES = 10
# Small and large mails each have this limit, so that a small one never waits for large ones.
TRANSLATED_AT_ONCE = 2

_CODES = {
    # The first two are temporary, so the client should keep the mail and try again.
    "no_provider": "451 4.3.5",
    "quota_exceeded": "451 4.7.1",
    "too_large": "552 5.3.4",
    "sender_not_allowed": "550 5.7.1",
    "sealing_required": "550 5.7.1",
    "key_expired": "550 5.7.1",
    "key_revoked": "550 5.7.1",
    "unknown_tenant": "550 5.7.1",
    "tenant_required": "550 5.7.1",
    "tenant_not_allowed": "550 5.7.1",
    "too_many_recipients": "550 5.5.3",
    "invalid_address": "553 5.1.3",
    "cannot_reassemble": "554 5.6.1",
    "cannot_encode": "554 5.6.3",
}
_HEADER_OF_FIELD = {
    "category": "X-Postroom-Category",
    "idempotency_key": "X-Postroom-Idempotency-Key",
    "tenant": "X-Postroom-Tenant",
}


class SubmissionHandler:
    def __init__(self, runtime: Runtime) -> None:
        self._intake = Intake(runtime, SubmittedMailHandler(runtime))
        self._translating = {is_small: asyncio.Semaphore(TRANSLATED_AT_ONCE) for is_small in (True, False)}

    async def submit(self, data: bytes, envelope: Envelope, caller: Caller) -> str:
        """Returns the SMTP reply after the commit."""
        try:
            async with self._translating[len(data) <= SMALL_MAIL_BYTES]:
                command = await asyncio.to_thread(translate, data, envelope, caller.name)
        except Refusal as refusal:
            return await self.refuse(refusal.reasons, envelope.recipients, caller, tenant_of_refused(data))
        result = await self._take_in(command, caller)
        if result.status is ResultStatus.REFUSED:
            return refusal_reply(result.reasons)
        return f"250 2.0.0 {result.status} {result.message_id}"

    async def refuse(
        self, reasons: Sequence[Reason], recipients: Sequence[str], caller: Caller, tenant: str | None = UNREAD_TENANT
    ) -> str:
        """Stores the refusal, because many applications throw the reply away, and returns the reply."""
        known = {"envelope": list(recipients), "source": SOURCE, "tenant": tenant}
        await self._take_in(Command(DecodedCommand(fields=known, flaws=tuple(reasons)), caller.name), caller)
        return refusal_reply(reasons)

    async def _take_in(self, command: Command, caller: Caller) -> Result:
        command.allowed_tenants = caller.bound_to
        # A mail that crashes intake is not parked. The client gets a 4xx, keeps the mail and tries again.
        (result,) = await retry_while_database_down(
            lambda: self._intake.take_in([command]), give_up=lambda waited: waited > OUTAGE_WAIT_SECONDS
        )
        COMMANDS.labels(self._intake.handler.name, result.status).inc()
        return result

    async def close(self) -> None:
        await self._intake.aclose()


def refusal_reply(reasons: Sequence[Reason]) -> str:
    """Gives each reason a line. Reasons name a field but never quote its value, so a client may log them."""
    code, detail = _CODES.get(reasons[0].code, "550 5.6.0").split()
    lines = []
    for reason in reasons[:MAX_REASON_LINES]:
        subject = f"{_HEADER_OF_FIELD.get(reason.field, reason.field)}: " if reason.field else ""
        line = one_line(f"{detail} {subject}{reason.message} ({reason.code})")
        lines.append(line.encode("ascii", "replace").decode())
    return "".join(f"{code}-{line}\r\n" for line in lines[:-1]) + f"{code} {lines[-1]}"
