"""Keeps one HTTP/2 connection to a server, and replaces it when it fails."""

import asyncio
from base64 import b64encode
from collections.abc import Mapping
from urllib.request import getproxies, proxy_bypass

import httpx

from postroom.wire.tls import client_context, https_context
from postroom_dispatcher.channels.push.gateway import CONNECT_SECONDS
from postroom_dispatcher.http.http2_connection import Http2Connection, NotSentError

# The connection in use may be stale, and a fresh one may meet a server that is shutting down.
CONNECTIONS_TRIED = 3


class Http2Client:
    """Like httpx, it follows SSL_CERT_FILE, HTTPS_PROXY and NO_PROXY, and raises httpx's errors."""

    def __init__(self, base_url: str) -> None:
        self._base_url = base_url
        self._origin = httpx.URL(base_url)
        self._tls = https_context() if self._origin.scheme == "https" else None
        if self._tls:
            self._tls.set_alpn_protocols(["h2"])
        self._connections: list[Http2Connection] = []
        self._connecting: asyncio.Task[Http2Connection] | None = None

    async def post(self, path: str, headers: Mapping[str, str], body: bytes) -> httpx.Response:
        """ConnectError means that the request was certainly not processed."""
        for _ in range(CONNECTIONS_TRIED):
            connection = await self._connection()
            try:
                return await connection.post(httpx.URL(self._base_url + path), headers, body)
            except NotSentError:
                continue
        raise httpx.ConnectError("no connection took the request")

    async def _connection(self) -> Http2Connection:
        # Requests share one try, so that none waits out the timeouts of those before it.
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
                await connection.greeted()
        except (OSError, EOFError, asyncio.LimitOverrunError) as error:
            if writer:
                writer.transport.abort()
            raise httpx.ConnectError("no connection was made") from error
        self._connections = [*(old for old in self._connections if not old.reading.done()), connection]
        return connection

    def _proxy(self) -> httpx.URL | None:
        proxies = getproxies()
        url = proxies.get("https") or proxies.get("all")
        if not url or not self._tls or proxy_bypass(self._origin.host):
            return None
        return httpx.URL(url if "://" in url else f"http://{url}")

    def retire_connection(self) -> None:
        """The next request gets a new one."""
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
