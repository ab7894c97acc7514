"""One client's connection. aiosmtpd speaks the protocol, and this adds timeouts and a clean shutdown."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, AnyStr

from aiosmtpd.smtp import SMTP, TLSSetupException

from postroom_core.runtime.logs import describe_error, log
from postroom_core.smtp_server.mail_data import Unstuff, read_mail

DATA_SECONDS = 600.0
CLOSE_SECONDS = 2.0
# This is long enough for the pool to drop the dead connections that a restart of PostgreSQL leaves.
OUTAGE_WAIT_SECONDS = 5.0

NULL_SENDER = "<>"
TEMPORARY_FAILURE = "451 4.3.0 Postroom cannot take this now; try again later"
TOO_MANY_CONNECTIONS = "421 4.3.2 Too many connections; try again later"

_SHUTTING_DOWN = "421 4.3.2 Shutting down; connect again"
_PATH = re.compile(r'(?:<((?:"(?:[^"\\]|\\.)*+")?[^<>]*+)>|([^\s<>]++))\s*+(.*)')
# RFC 4954 has servers accept it. It names the original submitter, and nothing here relies on that.
_AUTH_PARAMETER = re.compile(r"(?<!\S)AUTH=\S*", re.IGNORECASE)


class BaseConnection(SMTP):
    # The size of the reader's buffer. Commands have a shorter limit of their own.
    line_length_limit = 64 * 1024

    def __init__(self, connections: set[Any], stopping: asyncio.Event, **options: Any) -> None:
        """The connection is in `connections` while it is open. `options` are aiosmtpd's."""
        super().__init__(self, enable_SMTPUTF8=True, loop=asyncio.get_running_loop(), **options)
        self._connections = connections
        self._stopping = stopping
        self._busy = False
        self.closed = asyncio.Event()

    def refusal_to_connect(self) -> str | None:
        """Returns the reply for a client that there is no place for."""
        raise NotImplementedError

    @property
    def peer(self) -> str:
        return str(self.session.peer[0]) if self.session and self.session.peer else ""

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)
        self.closed.set()
        super().connection_lost(error)

    async def _handle_client(self) -> None:
        if refusal := _SHUTTING_DOWN if self._stopping.is_set() else self.refusal_to_connect():
            self.hang_up(refusal)
        else:
            self._connections.add(self)
            await super()._handle_client()

    def restart_timeout(self) -> None:
        super()._reset_timeout()

    def _timeout_cb(self) -> None:
        if self._busy:
            self.restart_timeout()
        else:
            self.time_out()

    def time_out(self) -> None:
        self.hang_up("421 4.4.2 Idle for too long")

    @contextmanager
    def busy(self) -> Iterator[None]:
        """The client does not time out while it waits for us."""
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    def hang_up(self, reply: str = _SHUTTING_DOWN) -> None:
        transport: Any = self.transport
        if transport is None or transport.is_closing():
            return
        transport.write(f"{reply}\r\n".encode())
        transport.close()
        # Closing waits for a client that may never read, and commands that it sent ahead must not run meanwhile.
        self.loop.call_later(CLOSE_SECONDS, transport.abort)
        if self._handler_coroutine:
            self._handler_coroutine.cancel()

    def hang_up_unless_sending(self) -> None:
        if not (self.envelope and self.envelope.mail_from):
            self.hang_up()

    async def push(self, status: AnyStr) -> None:
        if self.transport is None or self.transport.is_closing():
            raise asyncio.CancelledError
        reply = status if isinstance(status, str) else status.decode()
        # aiosmtpd quotes the unknown command. If the client is out of step, that is a word from the mail.
        await super().push("500 5.5.1 Unknown command" if reply.startswith("500 Error: command") else reply)

    async def handle_exception(self, error: Exception) -> str:
        if not isinstance(error, TLSSetupException | ConnectionError | asyncio.IncompleteReadError):
            log.warning("smtp_command_failed", **describe_error(error))
        return TEMPORARY_FAILURE

    def _getaddr(self, arg: str) -> tuple[str | None, str | None]:
        """Returns the address as it was written. The `email` package's parser would decode encoded words in it."""
        if not (path := _PATH.fullmatch(arg)):
            return None, None
        return path[1] or path[2] or NULL_SENDER, _AUTH_PARAMETER.sub("", path[3]).strip()

    async def smtp_VRFY(self, arg: str) -> None:
        await self.push("252 2.5.2 Addresses are not verified")

    async def smtp_STARTTLS(self, arg: str) -> None:
        # aiosmtpd would start a second handshake inside the first, and a third inside that.
        if self._tls_protocol:
            return await self.push("503 5.5.1 TLS has already started")
        await super().smtp_STARTTLS(arg)
        return None

    async def read_data(self, unstuff: Unstuff, wait_for_room: Callable[[], Awaitable[None]]) -> bytes:
        """Asks for the mail and reads it. Raises `Refusal` for one that exceeds a limit."""
        await self.push("354 End the mail with <CR><LF>.<CR><LF>")
        deadline = self.loop.call_later(DATA_SECONDS, self.hang_up, "421 4.4.2 The mail took too long to arrive")
        try:
            return await read_mail(self._reader, unstuff, wait_for_room)
        finally:
            deadline.cancel()

    async def end_transaction(self, *replies: str) -> None:
        self._set_post_data_state()  # type: ignore[no-untyped-call]
        await self.push("\r\n".join(replies))
        if self._stopping.is_set():
            self.hang_up()
