"""An SMTP server that does as little as it can, as it shares the cores with what it measures."""

import asyncio
import time
from typing import NamedTuple

_EHLO = b"250-sink\r\n250-PIPELINING\r\n250-8BITMIME\r\n250 SIZE 52428800\r\n"
_REPLIES = {b"EHLO": _EHLO, b"DATA": b"354 Go on\r\n", b"QUIT": b"221 Bye\r\n"}
_END = b"\r\n.\r\n"


class Arrival(NamedTuple):
    at: float
    recipient: str
    head: bytes


class Rule(NamedTuple):
    """How some recipients' mail fares."""

    at_rcpt: bytes | None = None
    after_data: bytes | None = None
    delay: float = 0


_USUAL = Rule()


class Sink:
    """A mail has arrived once its final dot has, whether or not the sender lives to hear the 250."""

    def __init__(self, delay=0.0):
        self.delay = delay
        self.refusal = None
        """While set, the answer to every mail."""
        self.rules = {}
        """By how a recipient's address begins."""
        self.port = 0
        self.arrivals = []
        self.sessions = set()
        self._arrived = asyncio.Event()

    async def __aenter__(self):
        await self.listen()
        return self

    async def listen(self):
        self._server = await asyncio.get_running_loop().create_server(
            lambda: _Session(self), "127.0.0.1", self.port, backlog=512
        )
        self.port = self._server.sockets[0].getsockname()[1]

    def shut_down(self):
        """As a server does that is stopped in good order, so that no mail's outcome is left unknown."""
        self._server.close()
        for session in self.sessions:
            session.closing = True

    def rule(self, recipient):
        return next((rule for start, rule in self.rules.items() if recipient.startswith(start)), _USUAL)

    async def __aexit__(self, *_):
        self._server.close()
        self.cut_connections()

    def cut_connections(self):
        for session in list(self.sessions):
            session.socket.abort()

    def take(self, recipient, data):
        if self.refusal:
            return self.refusal
        self.arrivals.append(Arrival(time.time() + self.delay, recipient, bytes(data[: data.find(b"\r\n\r\n")])))
        self._arrived.set()
        return b"250 OK\r\n"

    async def wait_for(self, count, timeout=600):
        async with asyncio.timeout(timeout):
            while len(self.arrivals) < count:
                self._arrived.clear()
                await self._arrived.wait()


class _Session(asyncio.Protocol):
    def __init__(self, sink):
        self._sink = sink
        self._unread = bytearray()
        self._in_data = False
        self._recipient = None
        self._rule = _USUAL
        self.closing = False

    def connection_made(self, transport):
        self.socket = transport
        self._sink.sessions.add(self)
        transport.write(b"220 sink\r\n")

    def connection_lost(self, exc):
        self._sink.sessions.discard(self)

    def data_received(self, data):
        self._unread += data
        if self._in_data:
            if self._unread.endswith(_END):
                reply = self._rule.after_data or self._sink.take(self._recipient, self._unread)
                self._unread, self._in_data = bytearray(), False
                if delay := self._rule.delay or self._sink.delay:
                    asyncio.get_running_loop().call_later(delay, self._answer, reply)
                else:
                    self._answer(reply)
            return
        if self.closing:
            self._answer(b"421 4.3.2 Shutting down\r\n")
            self.socket.close()
            return
        *lines, self._unread = self._unread.split(b"\r\n")
        self._answer(b"".join(map(self._reply_to, lines)))

    def _reply_to(self, line):
        verb = bytes(line[:4].upper())
        if verb == b"RCPT":
            self._recipient = line[line.index(b"<") + 1 : line.index(b">")].decode()
            self._rule = self._sink.rule(self._recipient)
        if self._rule.at_rcpt and verb in (b"RCPT", b"DATA"):
            return self._rule.at_rcpt if verb == b"RCPT" else b"554 5.5.1 No valid recipients\r\n"
        self._in_data = verb == b"DATA"
        return _REPLIES.get(verb, b"250 OK\r\n")

    def _answer(self, reply):
        if not self.socket.is_closing():
            self.socket.write(reply)
