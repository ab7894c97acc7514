"""One mail server's connection, in SMTP or LMTP."""

import asyncio
import io
import ssl
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, AnyStr

from prometheus_client import Counter

from postroom.addresses import one_line
from postroom.results import Reason, Refusal
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES, MAX_RECIPIENTS
from postroom_core.mime.address_lists import usable_address
from postroom_core.runtime.byte_limit import ByteLimit
from postroom_core.runtime.logs import describe_error, log
from postroom_core.smtp_server.connection import NULL_SENDER, BaseConnection
from postroom_core.smtp_server.mail_data import SMALL_MAIL_BYTES
from postroom_inbound.listener.clients import Client, RateLimit
from postroom_inbound.listener.refusals import Refused
from postroom_inbound.listener.settings import ListenerSettings, Protocol
from postroom_inbound.listener.store import MailStore

# A stranger is disconnected past these. Both counts start again with each mail that it brings.
MAX_UNKNOWN_RECIPIENTS = 20
MAX_COMMANDS = 1000
# One client may use half of these. Further clients are not read from meanwhile, so their mail takes no memory here.
LARGE_MAILS_AT_ONCE = 4
# After this, a stranger whose large mail is still arriving must make room for a client that has none.
LARGE_MAIL_TURN_SECONDS = 30.0

MAILS = Counter("postroom_listener_mails", "Mails that were accepted over SMTP or LMTP, including repeats")

_TOO_LARGE = Reason(code="too_large", field=None, message="the mail is too large")


@dataclass(slots=True)
class Listener:
    """The state that all connections to the port share."""

    settings: ListenerSettings
    store: MailStore
    rate: RateLimit
    starttls: ssl.SSLContext | None
    stopping: asyncio.Event
    connections: set["Connection"] = field(default_factory=set)
    large_mails: ByteLimit = field(default_factory=lambda: ByteLimit(LARGE_MAILS_AT_ONCE * MAX_MAIL_BYTES))


class Connection(BaseConnection):
    def __init__(self, listener: Listener) -> None:
        self._is_lmtp = listener.settings.inbound_protocol is Protocol.LMTP
        super().__init__(
            listener.connections,
            listener.stopping,
            hostname=listener.settings.inbound_hostname,
            ident="LMTP" if self._is_lmtp else "ESMTP",
            data_size_limit=MAX_MAIL_BYTES,
            tls_context=listener.starttls,
            timeout=listener.settings.inbound_timeout_seconds,
        )
        self._listener = listener
        self._commands = self._unknown_recipients = self._bytes_since_progress = 0
        self._is_reading_mail = False
        self._end_of_turn: asyncio.TimerHandle | None = None
        del self._smtp_methods["AUTH"]
        if self._is_lmtp:
            self._smtp_methods["LHLO"] = self._smtp_methods.pop("EHLO")
            del self._smtp_methods["HELO"]

    @cached_property
    def client(self) -> Client:
        # A client that has reset the connection at once has no address any more.
        return Client.at(self.peer or "::", self._listener.settings)

    def refusal_to_connect(self) -> str | None:
        settings, others = self._listener.settings, self._listener.connections
        if len(others) >= settings.inbound_max_connections:
            return Refused.CONNECTIONS.reply()
        own = 0 if self.client.trusted else sum(one.client == self.client for one in others)
        return Refused.CLIENT_CONNECTIONS.reply() if own >= settings.inbound_client_connections else None

    def _reset_timeout(self, duration: float | None = None) -> None:
        """aiosmtpd restarts the timeout for each command, which would let a stranger stay for ever by sending NOOP."""
        if self._timeout_handle is None or self.client.trusted:
            self.restart_timeout()

    def time_out(self) -> None:
        self.hang_up(Refused.TIMEOUT.reply())

    def data_received(self, data: bytes) -> None:
        # This also counts what is never stored, such as a mail that is too large or that is cut off.
        steps, self._bytes_since_progress = divmod(self._bytes_since_progress + len(data), SMALL_MAIL_BYTES)
        if steps and self.envelope and self.envelope.rcpt_tos:
            self._listener.rate.charge(self.client, steps * len(self.envelope.rcpt_tos))
            if self._is_reading_mail:
                self.restart_timeout()
        super().data_received(data)

    async def push(self, status: AnyStr) -> None:
        reply = status if isinstance(status, str) else status.decode()
        # This is how aiosmtpd refuses the SIZE parameter.
        await super().push(Refused.TOO_LARGE.reply() if reply.startswith("552 Error") else reply)
        self._commands += not reply.startswith("250-")
        if self.client.trusted:
            return
        if self._unknown_recipients >= MAX_UNKNOWN_RECIPIENTS:
            self.hang_up(Refused.UNKNOWN_RECIPIENTS.reply())
        elif self._commands > MAX_COMMANDS:
            self.hang_up(Refused.COMMANDS.reply())

    async def handle_EHLO(self, _server: object, session: Any, _envelope: object, name: str, offers: list[str]) -> Any:
        session.host_name = name
        return [*(one for one in offers if not one.startswith(("250-AUTH", "250 HELP"))), "250 PIPELINING"]

    async def handle_RCPT(self, _server: object, _session: object, envelope: Any, written: str, _options: Any) -> str:
        if len(envelope.rcpt_tos) >= MAX_RECIPIENTS:
            return Refused.RECIPIENTS.reply()
        if not self._listener.rate.allows(self.client):
            return Refused.CLIENT_RATE.reply()
        self._listener.rate.charge(self.client, 1)
        address = _address(written)
        try:
            with self.busy():
                is_known = await self._listener.store.takes_mail_for(address)
        except Exception as error:
            return _fault(error)
        if not is_known:
            self._unknown_recipients += 1
            return Refused.UNKNOWN_RECIPIENT.reply()
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 OK"

    async def smtp_DATA(self, arg: str) -> None:
        envelope = self.envelope
        if envelope is None or not envelope.rcpt_tos:
            return await self.push("503 5.5.1 No recipient has been accepted")
        sender = "" if envelope.mail_from == NULL_SENDER else _address(envelope.mail_from or "")
        async with AsyncExitStack() as room:
            try:
                reply = await self._store(await self._read(room), sender, envelope.rcpt_tos)
            except Refusal:
                reply = Refused.TOO_LARGE.reply()
        self.restart_timeout()
        # One transaction stores the mail for all recipients, so LMTP's replies for them are alike.
        return await self.end_transaction(*[reply] * (len(envelope.rcpt_tos) if self._is_lmtp else 1))

    async def _read(self, room: AsyncExitStack) -> bytes:
        async def wait_for_room() -> None:
            with self.busy():
                # The mail's size is not known until its end, so reserve the maximum.
                await room.enter_async_context(self._listener.large_mails.hold(self.client, MAX_MAIL_BYTES))
            self.restart_timeout()
            if not self.client.trusted:
                self._end_of_turn = self.loop.call_later(LARGE_MAIL_TURN_SECONDS, self._make_room_if_needed)

        self._is_reading_mail = True
        self.restart_timeout()
        try:
            return await self.read_data(_unstuff, wait_for_room)
        finally:
            self._is_reading_mail = False
            if self._end_of_turn:
                self._end_of_turn.cancel()

    def _make_room_if_needed(self) -> None:
        if self._listener.large_mails.keeps_anybody_out():
            self.hang_up(Refused.SLOW_MAIL.reply())
        else:
            self._end_of_turn = self.loop.call_later(1, self._make_room_if_needed)

    async def _store(self, raw: bytes, sender: str, recipients: list[str]) -> str:
        authserv_id = self._listener.settings.inbound_authserv_id if self.client.trusted else None
        try:
            with self.busy():
                await self._listener.store.store(raw, sender, recipients, authserv_id)
        except Exception as error:
            return _fault(error)
        MAILS.inc()
        self._commands = self._unknown_recipients = 0
        return "250 2.0.0 Stored"


def _address(written: str) -> str:
    """A sender that is no valid address, such as MAILER-DAEMON, is no reason to lose a bounce."""
    return usable_address(written) or one_line(written.encode(errors="replace").decode())


def _unstuff(unread: bytearray, mail: io.BytesIO) -> Reason | None:
    """A line may have any length, and only CRLF ends it. All else is kept, so that signatures can still be verified."""
    mail.write(unread.replace(b"\r\n.", b"\r\n")[2:])
    del unread[:-2]
    return _TOO_LARGE if mail.tell() > MAX_MAIL_BYTES else None


def _fault(error: Exception) -> str:
    log.warning("listener_failed", **describe_error(error))
    return Refused.FAULT.reply()
