"""One HTTP/2 connection, which knows whether a failed request can have been processed.

httpx cannot tell: it reads only while a request waits, so it notices a closed connection after writing to it. It also
has no PING, and deadlocks when the server lowers its stream limit.
"""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

import httpx
from h2 import events
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes

# After this long without a frame, a PING must be answered before a request is trusted to the connection.
QUIET_SECONDS = 1
PING_SECONDS = 2
# How long a request waits for the server's limits to leave room for it.
ROOM_SECONDS = 5
REPLY_SECONDS = 30
MAX_REPLY_BYTES = 65536

_FRAME_HEADER_BYTES = 9
_GOAWAY = 7
_LAST_STREAM_ID = 2**31 - 1


class NotSentError(Exception):
    """The server has certainly not processed the request, so it may go again on another connection."""


@dataclass(slots=True)
class _Stream:
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    body: bytes = b""
    ended: bool = False
    error: Exception | None = None


class Http2Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.usable = True
        """False once it takes no new request. It closes when those in flight have ended."""
        self._writer = writer
        self._streams: dict[int, _Stream] = {}
        self._changed = asyncio.Event()
        self._heard_at: float | None = None
        self._pinged = False
        self._h2 = H2Connection()
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.ENABLE_PUSH: 0})
        self._flush()
        self.reading = asyncio.create_task(self._read(reader))
        """Ends when the connection has closed."""

    async def greeted(self) -> None:
        """Waits for the server's first frame, which holds its limits."""
        await self._until(lambda: self._heard_at is not None or not self.usable)
        if self._heard_at is None:
            raise ConnectionResetError

    async def post(self, url: httpx.URL, headers: Mapping[str, str], body: bytes) -> httpx.Response:
        """Raises NotSentError, or one of httpx's errors if the request may have been processed."""
        await self._wait_for_turn(len(body))
        stream_id = self._h2.get_next_available_stream_id()
        authority, path = url.netloc.decode(), url.raw_path.decode()
        target = {":method": "POST", ":scheme": url.scheme, ":authority": authority, ":path": path}
        self._h2.send_headers(stream_id, [*target.items(), *headers.items()])
        self._h2.send_data(stream_id, body, end_stream=True)
        stream = self._streams[stream_id] = _Stream()
        self._flush()
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                await self._until(lambda: stream.ended or stream.error is not None)
        except TimeoutError:
            raise httpx.ReadTimeout("no reply came") from None
        finally:
            del self._streams[stream_id]
            if not (stream.ended and self.usable) or stream_id == _LAST_STREAM_ID:
                self.retire()
        if stream.error and not stream.ended:
            raise stream.error
        (_, status), *fields = stream.headers
        return httpx.Response(int(status), headers=fields, content=stream.body)

    async def _wait_for_turn(self, size: int) -> None:
        try:
            async with asyncio.timeout(PING_SECONDS):
                await self._check_alive()
            async with asyncio.timeout(ROOM_SECONDS):
                await self._until(lambda: not self.usable or self._has_room(size))
        except TimeoutError:
            self.retire()
        if not self.usable:
            raise NotSentError

    async def _check_alive(self) -> None:
        heard_at = self._heard_at
        if self.usable and monotonic() > (heard_at or 0) + QUIET_SECONDS:
            if not self._pinged:
                self._pinged = True
                self._h2.ping(os.urandom(8))
                self._flush()
            await self._until(lambda: not self.usable or self._heard_at != heard_at)

    def _has_room(self, size: int) -> bool:
        limits = self._h2.remote_settings
        window = min(self._h2.outbound_flow_control_window, limits.initial_window_size)
        return self._h2.open_outbound_streams < limits.max_concurrent_streams and size <= window

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def _flush(self) -> None:
        if (data := self._h2.data_to_send()) and not self._writer.is_closing():
            self._writer.write(data)

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            with suppress(OSError, EOFError, H2Error):
                while True:
                    header = await reader.readexactly(_FRAME_HEADER_BYTES)
                    if (length := int.from_bytes(header[:3])) > self._h2.max_inbound_frame_size:
                        return
                    self._receive(header, await reader.readexactly(length))
        finally:
            for stream in self._streams.values():
                stream.error = stream.error or httpx.ReadError("the connection was lost")
            self.retire()
            self._writer.transport.abort()

    def _receive(self, header: bytes, payload: bytes) -> None:
        self._heard_at, self._pinged = monotonic(), False
        # h2 refuses every frame after a GOAWAY, although the replies to earlier requests may follow it.
        if header[3] == _GOAWAY:
            self._go_away(int.from_bytes(payload[:4]) & _LAST_STREAM_ID)
        else:
            for event in self._h2.receive_data(header + payload):
                self._handle(event)
            self._flush()
        self._changed.set()

    def _go_away(self, last_processed: int) -> None:
        """The server has not acted on later streams, and will not (RFC 9113, section 8.7)."""
        for stream_id, stream in self._streams.items():
            if stream_id > last_processed:
                stream.error = NotSentError()
        self.retire()

    def _handle(self, event: events.Event) -> None:
        stream = self._streams.get(getattr(event, "stream_id", 0)) or _Stream()
        match event:
            case events.ResponseReceived():
                stream.headers = list(event.headers)
            case events.DataReceived():
                stream.body = (stream.body + event.data)[:MAX_REPLY_BYTES]
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            case events.StreamEnded():
                stream.ended = True
            case events.StreamReset(error_code=ErrorCodes.REFUSED_STREAM):
                stream.error = NotSentError()
            case events.StreamReset():
                stream.error = httpx.RemoteProtocolError("the stream was reset")
            case events.RemoteSettingsChanged() if self._h2.remote_settings.max_concurrent_streams == 0:
                self.retire()

    def retire(self) -> None:
        self.usable = False
        self._changed.set()
        if not self._streams:
            self._writer.transport.abort()
