"""Serves an ASGI application as part of a role."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Literal

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from postroom_core.runtime.byte_limit import SMALL_INPUT_BYTES, ByteLimit
from postroom_core.runtime.logs import log
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings
from postroom_core.runtime.sockets import BACKLOG, listening_socket

BODY_SECONDS = 60
# This is below a load balancer's usual 60 s, so that the client gets our error message and not the balancer's.
ROOM_SECONDS = 45
MAX_REQUESTS = 1000
# The server has read up to 256 KB of each large body that waits for room.
MAX_LARGE_REQUESTS = 100
DRAIN_SECONDS = 20
# This is above a load balancer's usual 60 s, so that the balancer never reuses a connection that is being closed.
KEEP_ALIVE_SECONDS = 75


class BodyLimit:
    """Reading a body that is too large or too slow raises HTTPException, which the application then formats."""

    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app = app
        self._max_bytes = max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        announced = int(Headers(scope=scope).get("content-length", 0))
        received, begun = 0, False
        deadline: float | None = None

        async def receive_within_limits() -> Message:
            nonlocal received, begun, deadline
            check_body_size(announced, self._max_bytes)
            if not begun:
                # The clock starts at the first read, because the request may have waited for room until now.
                begun, deadline = True, asyncio.get_running_loop().time() + BODY_SECONDS
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the body took more than {BODY_SECONDS} seconds to arrive") from None
            received += len(message.get("body", b""))
            check_body_size(received, self._max_bytes)
            if not message.get("more_body"):
                # From here on the application only listens for a disconnect, for as long as it likes.
                deadline = None
            return message

        await self._app(scope, receive_within_limits, send)


def check_body_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise HTTPException(413, f"the body is larger than {max_bytes:,} bytes")


def _busy(problem: str) -> HTTPException:
    return HTTPException(503, f"{problem}; try again", {"Retry-After": "1"})


class _RequestLimit:
    """Limits the number of requests in progress. Each owner may use half, so one client cannot block the rest."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit = limit
        self._what = what
        self._counts: Counter[str | None] = Counter()

    @contextmanager
    def hold(self, owner: str | None) -> Iterator[None]:
        if self._counts.total() >= self._limit or self._counts[owner] >= self._limit // 2:
            raise _busy(f"too many {self._what} are in progress")
        self._counts[owner] += 1
        try:
            yield
        finally:
            self._counts[owner] -= 1
            if not self._counts[owner]:
                del self._counts[owner]


class InFlightBodies:
    """Limits the number and the bytes of the bodies in memory. A large one is not read until there is room for it.

    A request counts from when the application begins to read its body, which may be after checking its key.
    """

    def __init__(self, app: ASGIApp, max_body_bytes: int, *, room: int | None = None) -> None:
        """`room` is for all large bodies together, and defaults to the largest. A body over it is held alone."""
        self._app = app
        self._max_body_bytes = max_body_bytes
        self._bytes = ByteLimit(room or max_body_bytes)
        self._requests = _RequestLimit(MAX_REQUESTS, "requests")
        self._large_requests = _RequestLimit(MAX_LARGE_REQUESTS, "large requests")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        announced = int(headers.get("content-length", 0))
        if not announced and "transfer-encoding" not in headers:
            # It has no body, and may be a stream of events that stays open for hours.
            await self._app(scope, receive, send)
            return
        owner = headers.get("authorization") or headers.get("cookie")
        received, counted, has_room = 0, False, False

        async def receive_when_there_is_room() -> Message:
            nonlocal received, counted, has_room
            if not counted:
                room.enter_context(self._requests.hold(owner))
                counted = True
            # A body that is announced as too large is refused at once, by `BodyLimit`.
            if not has_room and max(announced, received) > SMALL_INPUT_BYTES and announced <= self._max_body_bytes:
                room.enter_context(self._large_requests.hold(owner))
                try:
                    async with asyncio.timeout(ROOM_SECONDS):
                        await room.enter_async_context(self._bytes.hold(owner, announced or self._max_body_bytes))
                except TimeoutError:
                    raise _busy("too many large requests are in progress") from None
                has_room = True
            message = await receive()
            received += len(message.get("body", b""))
            return message

        async with AsyncExitStack() as room:
            await self._app(scope, receive_when_there_is_room, send)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the process, which may run other roles too."""
        yield


async def serve_http(
    runtime: Runtime,
    role: Literal["api", "webhooks"],
    app: ASGIApp,
    *,
    max_body_bytes: int,
    max_connections: int | None = None,
) -> None:
    """Listens on the role's port until `runtime.stopping` is set, then finishes the open requests.

    There is no access log: paths hold tokens, and queries hold addresses. Past `max_connections` the answer is 503.
    """
    network = runtime.settings(NetworkSettings)
    port = network.api_port if role == "api" else network.webhooks_port
    server = _Server(
        uvicorn.Config(
            BodyLimit(app, max_body_bytes),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            limit_concurrency=max_connections,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
    )

    async def stop_when_told() -> None:
        await runtime.stopping.wait()
        server.should_exit = True

    with listening_socket(network.host, port, f"POSTROOM_{role.upper()}_PORT") as listener:
        runtime.readiness[role] = lambda: server.started and not server.should_exit
        log.info("listening", role=role, host=network.host, port=listener.getsockname()[1])
        stopper = asyncio.create_task(stop_when_told())
        try:
            await server.serve([listener])
        finally:
            stopper.cancel()
