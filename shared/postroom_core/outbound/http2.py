"""An HTTP/2 transport for APNs that knows whether the server can have processed a failed request.

It is written by hand because httpx's own (httpcore 1.0) cannot tell. That one reads only while a request waits, so it
notices a closed connection only after writing to it, and the push may then arrive twice. It also sends no PING, and
deadlocks when the server lowers its stream limit.
"""

import asyncio
import os
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from urllib.request import getproxies, proxy_bypass

import httpx
from h2 import events
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from postroom.wire.tls import client_context, https_context
from postroom_core.outbound.client import CONNECT_SECONDS, MAX_REPLY_BYTES

# After this long without a frame, the server must answer a PING before the connection is used again.
QUIET_SECONDS = 1
PING_SECONDS = 2
# A request waits this long for a free stream and for room in the flow control window.
ROOM_SECONDS = 5
REPLY_SECONDS = 30
# The connection in use may be stale, and a fresh one may meet a server that is shutting down.
CONNECTIONS_TRIED = 3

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
        """False once the connection takes no new requests. It then closes when those in flight have ended."""
        self._writer = writer
        self._streams: dict[int, _Stream] = {}
        self._changed = asyncio.Event()
        self._last_frame_at: float | None = None
        self._pinged = False
        self._h2 = H2Connection()
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.ENABLE_PUSH: 0})
        self._flush()
        self.reading = asyncio.create_task(self._read(reader))
        """This task ends when the connection has closed."""

    async def wait_for_settings(self) -> None:
        await self._until(lambda: self._last_frame_at is not None or not self.usable)
        if self._last_frame_at is None:
            raise ConnectionResetError

    async def send(self, request: httpx.Request) -> httpx.Response:
        """Raises NotSentError, or one of httpx's errors if the request may have been processed."""
        url, body = request.url, request.content
        await self._wait_for_turn(len(body))
        stream_id = self._h2.get_next_available_stream_id()
        authority, path = url.netloc.decode(), url.raw_path.decode()
        target = {":method": request.method, ":scheme": url.scheme, ":authority": authority, ":path": path}
        headers = [(name, value) for name, value in request.headers.items() if name != "host"]
        self._h2.send_headers(stream_id, [*target.items(), *headers])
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
        return httpx.Response(int(status), headers=fields, stream=httpx.ByteStream(stream.body))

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
        last_frame_at = self._last_frame_at
        if self.usable and monotonic() > (last_frame_at or 0) + QUIET_SECONDS:
            if not self._pinged:
                self._pinged = True
                self._h2.ping(os.urandom(8))
                self._flush()
            await self._until(lambda: not self.usable or self._last_frame_at != last_frame_at)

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
        self._last_frame_at, self._pinged = monotonic(), False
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


class Http2Transport(httpx.AsyncBaseTransport):
    """Keeps one connection and replaces it when it fails. It follows SSL_CERT_FILE, HTTPS_PROXY and NO_PROXY."""

    def __init__(self, base_url: str) -> None:
        self._origin = httpx.URL(base_url)
        self._tls = https_context() if self._origin.scheme == "https" else None
        if self._tls:
            self._tls.set_alpn_protocols(["h2"])
        self._connections: list[Http2Connection] = []
        self._connecting: asyncio.Task[Http2Connection] | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """ConnectError means that the request was certainly not processed."""
        for _ in range(CONNECTIONS_TRIED):
            connection = await self._connection()
            try:
                return await connection.send(request)
            except NotSentError:
                continue
        raise httpx.ConnectError("no connection took the request")

    async def _connection(self) -> Http2Connection:
        # Requests share one attempt to connect, so that they do not wait for each other's timeouts in turn.
        if self._connecting is None or self._connecting.done():
            if self._connections and self._connections[-1].usable:
                return self._connections[-1]
            self._connecting = asyncio.create_task(self._connect())
        return await asyncio.shield(self._connecting)

    async def _connect(self) -> Http2Connection:
        writer = None
        host, port = self._origin.host, self._origin.port or (443 if self._tls else 80)
        proxy = self._proxy()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if proxy:
                    secure = proxy.scheme == "https"
                    reader, writer = await asyncio.open_connection(
                        proxy.host, proxy.port or (443 if secure else 80), ssl=client_context() if secure else None
                    )
                    await _open_tunnel(reader, writer, proxy, f"{host}:{port}")
                else:
                    reader, writer = await asyncio.open_connection(host, port)
                if self._tls:
                    await writer.start_tls(self._tls, server_hostname=host)
                connection = Http2Connection(reader, writer)
                await connection.wait_for_settings()
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            if writer:
                writer.transport.abort()
            raise httpx.ConnectError(type(error).__name__) from error
        self._connections = [*(old for old in self._connections if not old.reading.done()), connection]
        return connection

    def _proxy(self) -> httpx.URL | None:
        proxies = getproxies()
        url = proxies.get("https") or proxies.get("all")
        if not url or not self._tls or proxy_bypass(self._origin.host):
            return None
        return httpx.URL(url if "://" in url else f"http://{url}")

    def retire_connection(self) -> None:
        for connection in self._connections:
            connection.retire()

    async def aclose(self) -> None:
        self.retire_connection()
        await asyncio.gather(*(connection.reading for connection in self._connections))


async def _open_tunnel(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, proxy: httpx.URL, target: str
) -> None:
    request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.username:
        request += f"Proxy-Authorization: Basic {b64encode(f'{proxy.username}:{proxy.password}'.encode()).decode()}\r\n"
    writer.write(f"{request}\r\n".encode())
    if (await reader.readuntil(b"\r\n\r\n")).split()[1:2] != [b"200"]:
        raise ConnectionRefusedError
