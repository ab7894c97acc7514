"""Runs IMAPClient, which blocks, in threads, with limits on the time and the size of each answer."""

import asyncio
import imaplib
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from imapclient import IMAPClient
from imapclient.exceptions import LoginError, ProtocolError

from postroom.errors import PostroomError
from postroom.wire.tls import client_context
from postroom_core.config.server_settings import Security
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES
from postroom_core.inbound.sources.imap import ImapSource

T = TypeVar("T")

CONNECT_SECONDS = 15
SILENCE_SECONDS = 60
# A mail of the largest size fits into this at 70 KB a second.
ANSWER_SECONDS = 600
MAX_ANSWER_BYTES = MAX_MAIL_BYTES + 1024 * 1024


class MailboxError(PostroomError):
    """Its text is stored and logged, so it holds no address, no secret and nothing from a mail."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


class RefusedError(MailboxError):
    """The server said NO or BAD, and the connection can still be used."""

    def __init__(self, reply: str) -> None:
        super().__init__("refused", "the server refused the connection or a command")
        self.reply = reply
        """It is not scrubbed. Exchange quotes the subject of a mail that it cannot fetch."""


class _LimitedImap(imaplib.IMAP4):
    """imaplib alone would read an answer of any size into memory."""

    def __init__(self, host: str, connected: socket.socket) -> None:
        self._connected = connected
        self.bytes_left = MAX_ANSWER_BYTES
        super().__init__(host)

    def _create_socket(self, timeout: float | None) -> socket.socket:
        return self._connected

    def read(self, size: int) -> bytes:
        self._spend(size)
        return super().read(size)

    def readline(self) -> bytes:
        try:
            line = super().readline()
        except self.error:
            # The rest of an overlong line is unread, so the connection cannot be used again.
            raise self.abort from None
        self._spend(len(line))
        return line

    def _spend(self, size: int) -> None:
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise MailboxError("protocol", f"the server's answer is over {MAX_ANSWER_BYTES:,} bytes")


class _Client(IMAPClient):  # type: ignore[misc]
    def __init__(self, imap: _LimitedImap, *, in_tls: bool) -> None:
        self.imap = imap
        super().__init__(imap.host, ssl=in_tls, timeout=SILENCE_SECONDS)
        # IMAPClient turns on imaplib's trace, which would pass every password and mail to the logging module.
        imap.debug = 0
        self.normalise_times = False

    def _create_IMAP4(self) -> _LimitedImap:
        return self.imap


class Connection:
    """Make one call at a time. A call can be cancelled, and `close` then ends its thread."""

    def __init__(self, source: ImapSource) -> None:
        self._source = source
        self._client: _Client | None = None
        self._in_use = threading.Lock()
        self._closed = False
        # TLS takes over the socket's own object, so it is interrupted through this duplicate.
        self._duplicate: socket.socket | None = None

    async def open(self) -> None:
        await self._in_thread(self._open, CONNECT_SECONDS + SILENCE_SECONDS)

    async def call(self, work: Callable[[IMAPClient], T], seconds: float = ANSWER_SECONDS) -> T:
        """Raises only `MailboxError`."""

        def run() -> T:
            assert self._client
            self._client.imap.bytes_left = MAX_ANSWER_BYTES
            return work(self._client)

        return await self._in_thread(run, seconds)

    def close(self) -> None:
        self._closed = True
        if self._duplicate:
            with suppress(OSError):
                self._duplicate.shutdown(socket.SHUT_RDWR)
        self._start(self._free_sockets)

    def _open(self) -> None:
        host, security = self._source.host, self._source.security
        context = None if security is Security.NONE else self._verifying_context()
        connected = socket.create_connection((host, self._source.server_port), CONNECT_SECONDS)
        try:
            self._duplicate = connected.dup()
            if self._closed:
                raise ConnectionAbortedError
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context and security is Security.TLS:
                connected = context.wrap_socket(connected, server_hostname=host)
            self._client = _Client(_LimitedImap(host, connected), in_tls=security is Security.TLS)
        except BaseException:
            connected.close()
            raise
        if security is Security.STARTTLS:
            try:
                self._client.starttls(context)
            except imaplib.IMAP4.error:
                raise MailboxError("not_offered", "the server does not offer STARTTLS, or refused it") from None

    def _verifying_context(self) -> ssl.SSLContext:
        try:
            return client_context(self._source.ca_file)
        except OSError:
            detail = f"ca_file {self._source.ca_file} is not a PEM file that the poller can read"
            raise MailboxError("ca_file", detail) from None

    def _free_sockets(self) -> None:
        if self._duplicate:
            self._duplicate.close()
        if self._client:
            self._client.imap.shutdown()

    async def _in_thread(self, work: Callable[[], T], seconds: float) -> T:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(self._start(work))
        except MailboxError:
            raise
        except Exception as error:
            raise self._explain(error) from None

    def _start(self, work: Callable[[], T]) -> Future[T]:
        """A pool's threads would be used up by dead servers, and the process would wait for them when it exits."""
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        def run() -> None:
            try:
                with self._in_use:
                    result.set_result(work())
            except Exception as error:
                result.set_exception(error)

        threading.Thread(target=run, name="imap", daemon=True).start()
        return result

    def _explain(self, error: Exception) -> MailboxError:
        """The library's text is left out, because it quotes whatever it could not parse."""
        server = f"{self._source.host}, port {self._source.server_port}"
        # A failed login has the real failure as its context.
        match error.__context__ if isinstance(error, LoginError) else error:
            case ssl.SSLCertVerificationError() as cause:
                return MailboxError("certificate", f"{server}: {cause.verify_message}")
            case ssl.SSLError() as cause:
                return MailboxError("tls", f"{server}: TLS failed ({cause.reason}); check `port` and `security`")
            case TimeoutError():
                return MailboxError("timeout", f"{server}: no answer came in time")
            case OSError() as cause:
                return MailboxError("no_connection", f"{server}: {cause.strerror or 'the connection was lost'}")
            case imaplib.IMAP4.readonly():
                return RefusedError("the folder is read-only")
            case imaplib.IMAP4.abort():
                return MailboxError("no_connection", f"{server}: the server hung up, or does not speak IMAP")
            case imaplib.IMAP4.error() as cause if not isinstance(cause, ProtocolError):
                return RefusedError(str(cause))
        return MailboxError("protocol", f"{server}: an answer could not be read ({type(error).__name__})")
