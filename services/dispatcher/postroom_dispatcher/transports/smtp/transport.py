"""Sends mail over a pool of SMTP connections."""

import time
from dataclasses import replace
from functools import partial

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.transport import Transport
from postroom_core.mime.builder import Accepts, build_mime
from postroom_core.mime.mail import Mail
from postroom_core.outbound.failure import AttemptError, finish_outcome
from postroom_core.runtime.credentials import Credentials
from postroom_dispatcher.transports.recipients import addresses_named_in, is_international, send_to_ascii_addresses
from postroom_dispatcher.transports.smtp.connection import Connection
from postroom_dispatcher.transports.smtp.dkim import DkimSigner
from postroom_dispatcher.transports.smtp.known_hosts import without_tracking
from postroom_dispatcher.transports.smtp.session import SessionOpener
from postroom_dispatcher.transports.smtp.settings import BaseSmtpSettings, SmtpSettings
from postroom_dispatcher.transports.smtp.transaction import Timeouts, Transaction

# Firewalls silently drop idle connections, and finding that out costs a whole command timeout.
MAX_IDLE_SECONDS = 60


class _StaleConnectionError(Exception):
    """A pooled connection failed before the server accepted MAIL, so a new connection is tried at once."""


class SmtpTransport(Transport):
    settings_model: type[BaseSmtpSettings] = SmtpSettings
    settings: BaseSmtpSettings
    default_host = ""
    timeouts = Timeouts()

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        self._host = self.settings.host or self.default_host
        self._opener = SessionOpener(provider, self.settings, credentials, self._host, self.timeouts)
        self._idle: list[Connection] = []
        self._signer: DkimSigner | None = None

    async def send(self, mail: Mail) -> Outcome:
        if mail.forbid_tracking:
            mail = without_tracking(mail, self._host)
        outcome = await self._attempt(mail)
        if _refuses_envelope_sender(outcome, mail):
            # Many servers take only the account's own addresses. Losing its bounces is better than losing the mail.
            outcome = await self._attempt(replace(mail, envelope_sender=None))
        return finish_outcome(outcome, self._opener.secrets)

    async def _attempt(self, mail: Mail) -> Outcome:
        try:
            try:
                return await self._send_over(self._take_idle_connection() or await self._opener.open(), mail)
            except _StaleConnectionError:
                return await self._send_over(await self._opener.open(), mail)
        except AttemptError as error:
            return error.outcome

    def _take_idle_connection(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.ready and time.monotonic() - connection.last_used < MAX_IDLE_SECONDS:
                return connection
            connection.quit()
        return None

    async def _send_over(self, connection: Connection, mail: Mail) -> Outcome:
        try:
            if "smtputf8" in connection.extensions:
                return await self._transact(connection, mail)
            if not (mail.envelope_sender or "").isascii():
                mail = replace(mail, envelope_sender=None)
            return await send_to_ascii_addresses(mail, partial(self._transact, connection))
        finally:
            if connection.ready and connection.transactions < self.settings.max_mails_per_connection:
                connection.last_used = time.monotonic()
                self._idle.append(connection)
            else:
                connection.quit()

    async def _transact(self, connection: Connection, mail: Mail) -> Outcome:
        data = self._message(mail, _accepted_by(connection))
        limit = connection.extensions.get("size", "")
        if limit.isdecimal() and 0 < int(limit) < len(data):
            detail = f"the mail has {len(data)} bytes; the server takes {limit}"
            return Outcome(Verdict.PERMANENT, "too_large", detail, cause=Cause.DELIVERY)
        sender = mail.sender.address if mail.envelope_sender is None else mail.envelope_sender
        utf8 = "smtputf8" in connection.extensions and (_needs_smtputf8(mail) or not sender.isascii())
        pooled = connection.transactions > 0
        transaction = Transaction(connection, self.timeouts)
        outcome = await transaction.run(sender, mail.recipients, data, utf8=utf8)
        if pooled and not transaction.mail_from_accepted:
            raise _StaleConnectionError
        while rest := transaction.excess_recipients:
            transaction = Transaction(connection, self.timeouts)
            further = await transaction.run(sender, rest, data, utf8=utf8)
            refusals = {address: own for address, own in outcome.recipients.items() if address not in rest}
            if further.verdict is not Verdict.ACCEPTED:
                refusals |= dict.fromkeys(rest, further)
            outcome = replace(outcome, recipients=refusals | dict(further.recipients))
        return outcome

    def _message(self, mail: Mail, accepts: Accepts) -> bytes:
        if not self.settings.dkim:
            return build_mime(mail, accepts)
        self._signer = self._signer or DkimSigner(self.settings.dkim, self.credentials, self.provider.sending_domain)
        return self._signer.sign(build_mime(mail, accepts), mail.sender.domain)

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().quit()
        await self._opener.close()


def _accepted_by(connection: Connection) -> Accepts:
    if "8bitmime" not in connection.extensions and "smtputf8" not in connection.extensions:
        return Accepts.ASCII
    return Accepts.ANYTHING if "smtputf8" in connection.extensions else Accepts.EIGHT_BIT_BODY


def _needs_smtputf8(mail: Mail) -> bool:
    """UTF-8 headers are declared only if the client did so, since a later hop without SMTPUTF8 bounces the mail."""
    submitted = mail.submitted
    return is_international(mail) or bool(submitted and submitted.smtputf8 and not submitted.mime.head.isascii())


def _refuses_envelope_sender(outcome: Outcome, mail: Mail) -> bool:
    if mail.envelope_sender is None or outcome.accepted_for_anyone or not outcome.code.startswith("5"):
        return False
    named = mail.envelope_sender and addresses_named_in(outcome.detail, [mail.envelope_sender])
    return bool(named) or (outcome.verdict is Verdict.ACCOUNT_FAULT and outcome.likely_cause is Cause.ACCOUNT)
