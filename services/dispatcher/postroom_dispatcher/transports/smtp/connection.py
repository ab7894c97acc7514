"""Takes over the socket after aiosmtplib has said EHLO, started TLS and logged in.

aiosmtplib drops a reply that arrives before it is awaited, so it cannot pipeline, and it does not tell whether a
failure came before or after the final dot. Both matter only from the MAIL command on.
"""

import asyncio
import time
from collections import deque
from typing import cast

from aiosmtplib import SMTP, SMTPResponse

MAX_UNREAD_BYTES = 262144


class Connection(asyncio.Protocol):
    """`drain` and `reply` raise `TimeoutError` if the server is silent, and `ConnectionError` once it has closed."""

    def __init__(self, session: SMTP) -> None:
        self.extensions = session.esmtp_extensions
        self.transactions = 0
        self.last_used = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._socket = cast(asyncio.Transport, session.transport)
        self._socket.set_protocol(self)
        self._unfinished_line = b""
        self._lines: deque[bytes] = deque()
        self._unread_bytes = 0
        self._writable = True
        self._closed = False
        self._waiter: asyncio.Future[bool] | None = None

    @property
    def ready(self) -> bool:
        """A server that sends something without being asked is about to close the connection."""
        return not (self._closed or self._unread_bytes)

    def write(self, data: bytes) -> None:
        if self._closed or self._socket.is_closing():
            raise ConnectionResetError("the server closed the connection")
        self._socket.write(data)

    async def drain(self, timeout: float) -> None:
        while not self._writable and self.ready:
            await self._wait(timeout)

    async def reply(self, timeout: float) -> SMTPResponse:
        lines: list[bytes] = []
        while not lines or lines[-1][3:4] == b"-":
            while not self._lines:
                await self._wait(timeout)
            lines.append(self._lines.popleft())
        self._unread_bytes -= sum(map(len, lines)) + len(lines)
        code = lines[-1][:3]
        if len(code) != 3 or not code.isdigit():
            raise ConnectionAbortedError("the server's reply is not SMTP")
        return SMTPResponse(int(code), b" ".join([line[4:].strip() for line in lines]).decode(errors="replace"))

    def quit(self) -> None:
        """Does not wait for the server's answer, because nothing depends on it."""
        if self.ready and not self._socket.is_closing():
            self._socket.write(b"QUIT\r\n")
        self._closed = True
        self._socket.close()

    def abort(self) -> None:
        """The server discards a mail whose final dot it has not seen."""
        self._closed = True
        self._socket.abort()

    def data_received(self, data: bytes) -> None:
        self._unread_bytes += len(data)
        if self._unread_bytes > MAX_UNREAD_BYTES:
            self.abort()
            return
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        if lines:
            self._lines += lines
            self._wake(True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed = True
        self._wake(True)

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._wake(True)

    async def _wait(self, timeout: float) -> None:
        if self._closed:
            raise ConnectionResetError("the server closed the connection")
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(timeout, self._wake, False)
        try:
            if not await self._waiter:
                raise TimeoutError(f"the server was silent for {timeout:g} s")
        finally:
            timer.cancel()

    def _wake(self, in_time: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(in_time)
