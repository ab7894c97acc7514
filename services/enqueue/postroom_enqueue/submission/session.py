"""One client's connection to the submission port: its API key, and the limits on what it sends."""

import asyncio
import ssl
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, AnyStr

from aiosmtpd.smtp import SMTP, AuthResult, Session
from prometheus_client import Counter

from postroom.addresses import AddressError
from postroom.commands import MAX_RECIPIENTS
from postroom.results import Reason, Refusal
from postroom_core.access.authenticator import KeyAuthenticator, TooManyWrongKeysError
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.keys import KeyExpiredError
from postroom_core.mime.address_lists import read_address
from postroom_core.runtime.byte_limit import ByteLimit
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import retry_while_database_down
from postroom_core.smtp_server.connection import (
    NULL_SENDER,
    OUTAGE_WAIT_SECONDS,
    TEMPORARY_FAILURE,
    TOO_MANY_CONNECTIONS,
    BaseConnection,
)
from postroom_enqueue.submission.envelope import Envelope
from postroom_enqueue.submission.handler import SubmissionHandler, refusal_reply
from postroom_enqueue.submission.mail_data import MAX_MAIL_BYTES, TOO_LARGE, unstuff_whole_lines
from postroom_enqueue.submission.settings import SmtpSettings

LOGIN_SECONDS = 30.0
# Some clients try a wrong key with each mechanism in turn.
MAX_FAILED_LOGINS = 4
# One key may use half of these. Further clients are not read from meanwhile, so their mail takes no memory here.
LARGE_MAILS_AT_ONCE = 4

MAILS = Counter("postroom_smtp_mails", "Mails submitted over SMTP, by the reply's class", ["reply"])
FAILED_LOGINS = Counter("postroom_smtp_failed_logins", "AUTH commands that were refused")

_BAD_KEY = "535 5.7.8 The password must be a Postroom API key that has not been revoked"
_TOO_MANY_RECIPIENTS = Reason(
    code="too_many_recipients",
    field=None,
    message=f"a mail may have at most {MAX_RECIPIENTS} recipients; it is sent to none of them",
)
_EXPIRED_KEY = "535 5.7.8 This API key has expired"
_EXPIRED = Reason(code="key_expired", field=None, message="the API key has expired")
_REVOKED = Reason(code="key_revoked", field=None, message="the API key has been revoked")
# The keys are how aiosmtpd's own refusals of MAIL and RCPT begin.
_ENVELOPE_PROBLEMS = {
    "552 Error": TOO_LARGE,
    "553 5.1.3 Error": Reason(code="invalid_address", field="envelope", message="holds a malformed address"),
    **dict.fromkeys(
        ("501 Syntax: MAIL", "501 Syntax: RCPT", "501 Error: BODY", "501 Error: SMTPUTF8", "555 "),
        Reason(code="invalid_command", field="envelope", message="has a malformed or unknown parameter"),
    ),
}


@dataclass(slots=True)
class Listener:
    """The state that all connections to the port share."""

    settings: SmtpSettings
    handler: SubmissionHandler
    authenticator: KeyAuthenticator
    starttls: ssl.SSLContext | None
    requires_starttls: bool
    stopping: asyncio.Event
    connections: set["Connection"] = field(default_factory=set)
    large_mails: ByteLimit = field(default_factory=lambda: ByteLimit(LARGE_MAILS_AT_ONCE * MAX_MAIL_BYTES))


class _Session(Session):
    # aiosmtpd sets this at every login, and then warns that it is deprecated.
    login_data = None


class Connection(BaseConnection):
    AuthLoginUsernameChallenge = "Username:"
    AuthLoginPasswordChallenge = "Password:"

    def __init__(self, listener: Listener) -> None:
        super().__init__(
            listener.connections,
            listener.stopping,
            hostname="postroom",
            ident="ESMTP",
            data_size_limit=MAX_MAIL_BYTES,
            tls_context=listener.starttls,
            require_starttls=listener.requires_starttls,
            auth_require_tls=listener.requires_starttls,
            # aiosmtpd's authenticator cannot await the database, so it only passes the password on to `_verify`.
            authenticator=lambda *given: AuthResult(success=True, auth_data=given[-1].password),
            timeout=listener.settings.smtp_idle_seconds,
        )
        self._listener = listener
        self._key = ""
        self._caller = Caller("", "", frozenset())
        self._failed_logins = 0
        self._login_deadline: asyncio.TimerHandle | None = None

    def _create_session(self) -> Session:
        return _Session(self.loop)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """aiosmtpd calls this a second time after STARTTLS."""
        super().connection_made(transport)
        if self._login_deadline is None:
            self._login_deadline = self.loop.call_later(LOGIN_SECONDS, self.hang_up, "421 4.7.0 No AUTH in time")

    def connection_lost(self, error: Exception | None) -> None:
        if self._login_deadline:
            self._login_deadline.cancel()
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        # aiosmtpd counts only commands, so it would cut off a large mail on a slow line.
        self.restart_timeout()
        super().data_received(data)

    def refusal_to_connect(self) -> str | None:
        is_full = len(self._listener.connections) >= self._listener.settings.smtp_max_connections
        return TOO_MANY_CONNECTIONS if is_full else None

    async def push(self, status: AnyStr) -> None:
        reply = status if isinstance(status, str) else status.decode()
        problem = next((one for start, one in _ENVELOPE_PROBLEMS.items() if reply.startswith(start)), None)
        await super().push(await self._refuse(problem) if problem else reply)

    async def _refuse(self, *reasons: Reason) -> str:
        recipients = self.envelope.rcpt_tos if self.envelope else ()
        return await self._listener.handler.refuse(reasons, recipients, self._caller)

    async def smtp_AUTH(self, arg: str) -> None:
        mechanism, _, response = (arg or "").partition(" ")
        await super().smtp_AUTH(f"{mechanism.upper()} {response}".strip())
        if self._failed_logins >= MAX_FAILED_LOGINS:
            self.hang_up("421 4.7.0 Too many failed logins")

    async def auth_PLAIN(self, _: Any, args: list[str]) -> AuthResult:
        return await self._verify(await super().auth_PLAIN(_, args))

    async def auth_LOGIN(self, _: Any, args: list[str]) -> AuthResult:
        return await self._verify(await super().auth_LOGIN(_, args))

    async def _verify(self, presented: AuthResult) -> AuthResult:
        verdict: Caller | str | None = None
        if presented.success:
            self._key = bytes(presented.auth_data or b"").decode(errors="replace")
            verdict = await self._caller_or_reply()
        if isinstance(verdict, Caller):
            self._caller = verdict
            if self._login_deadline:
                self._login_deadline.cancel()
            return AuthResult(success=True)
        self._failed_logins += 1
        FAILED_LOGINS.inc()
        return AuthResult(success=False, handled=verdict is None, message=verdict)

    async def _caller_or_reply(self) -> Caller | str:
        try:
            caller = await retry_while_database_down(
                lambda: self._listener.authenticator.admit(self._key, self.peer),
                lambda waited: waited > OUTAGE_WAIT_SECONDS,
            )
        except KeyExpiredError:
            return _EXPIRED_KEY
        except TooManyWrongKeysError:
            return "454 4.7.0 Too many failed logins from this address; try again in a minute"
        except Exception as error:
            log.warning("smtp_login_failed", **describe_error(error))
            return "454 4.7.0 Postroom cannot check the key now; try again later"
        if caller is None:
            return _BAD_KEY
        return caller if caller.may(Permission.SEND) else "535 5.7.8 This API key lacks the send permission"

    async def check_auth_needed(self, caller_method: str) -> bool:
        if self.session and self.session.authenticated:
            return False
        await self.push("530 5.7.0 Authentication required; the password is a Postroom API key")
        return True

    async def smtp_DATA(self, arg: str) -> None:
        if await self.check_helo_needed() or await self.check_auth_needed("DATA"):
            return None
        envelope = self.envelope
        if envelope is None or not envelope.rcpt_tos:
            return await self.push("503 5.5.1 RCPT comes before DATA")
        if len(envelope.rcpt_tos) > MAX_RECIPIENTS:
            reply = refusal_reply([_TOO_MANY_RECIPIENTS])
        else:
            async with AsyncExitStack() as room:
                sender = "" if envelope.mail_from == NULL_SENDER else envelope.mail_from or ""
                reply = await self._receive(Envelope(sender, envelope.rcpt_tos, envelope.smtp_utf8), room)
        MAILS.labels(f"{reply[0]}xx").inc()
        return await self.end_transaction(reply)

    async def _receive(self, envelope: Envelope, room: AsyncExitStack) -> str:
        def wait_for_room() -> Awaitable[None]:
            # The mail's size is not known until its end, so reserve the maximum.
            return room.enter_async_context(self._listener.large_mails.hold(self._key, MAX_MAIL_BYTES))

        data: bytes | list[Reason]
        try:
            data = await self.read_data(unstuff_whole_lines, wait_for_room)
        except Refusal as refusal:
            data = refusal.reasons
        try:
            with self.busy():
                return await (self._refuse(*data) if isinstance(data, list) else self._submit(data, envelope))
        except Exception as error:
            log.error("smtp_mail_failed", **describe_error(error))
            return TEMPORARY_FAILURE

    async def _submit(self, data: bytes, envelope: Envelope) -> str:
        # The key is checked again for each mail, because it may have expired or been revoked since the login.
        caller = await self._caller_or_reply()
        if isinstance(caller, str):
            reason = _EXPIRED if caller == _EXPIRED_KEY else _REVOKED
            return TEMPORARY_FAILURE if caller.startswith("4") else await self._refuse(reason)
        return await self._listener.handler.submit(data, envelope, caller)

    async def handle_RCPT(self, _server: SMTP, _session: object, envelope: Any, written: str, _options: object) -> str:
        if len(envelope.rcpt_tos) > MAX_RECIPIENTS:
            return refusal_reply([_TOO_MANY_RECIPIENTS])
        try:
            envelope.rcpt_tos.append(read_address(written))
        except AddressError as error:
            # The other recipients may still get the mail, so the refusal does not name them.
            reason = Reason(code="invalid_address", field="recipient", message=str(error))
            return await self._listener.handler.refuse([reason], (), self._caller)
        # One too many is kept, so that DATA is refused too. After the usual 452, smtplib would send to the first
        # fifty, and Django would report success.
        return await self._refuse(_TOO_MANY_RECIPIENTS) if len(envelope.rcpt_tos) > MAX_RECIPIENTS else "250 2.1.5 OK"
