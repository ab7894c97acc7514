"""Serves a role's port until the process is told to stop, and then drains it."""

import asyncio
import socket
from collections.abc import Callable, Collection
from contextlib import suppress

from postroom_core.runtime.logs import log
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime
from postroom_core.smtp_server.certificate import Certificate
from postroom_core.smtp_server.connection import BaseConnection

DRAIN_SECONDS = 20.0
HANDSHAKE_SECONDS = 10.0
CERTIFICATE_SECONDS = 60.0


async def serve_port(
    runtime: Runtime,
    role: str,
    listening: socket.socket,
    connect: Callable[[], BaseConnection],
    connections: Collection[BaseConnection],
    *,
    certificate: Certificate | None,
    implicit_tls: bool = False,
) -> None:
    runtime.readiness[role] = lambda: False
    context = certificate.context if certificate and implicit_tls else None
    server = await asyncio.get_running_loop().create_server(
        connect, sock=listening, ssl=context, ssl_handshake_timeout=HANDSHAKE_SECONDS if context else None
    )
    runtime.readiness[role] = server.is_serving
    host, port, *_ = server.sockets[0].getsockname()
    log.info("listening", role=role, host=host, port=port)

    async def renew_certificate() -> None:
        if certificate:
            certificate.renew()

    try:
        await repeat(f"{role}_certificate", renew_certificate, CERTIFICATE_SECONDS, runtime.stopping)
    finally:
        server.close()
    await _drain(connections)


async def _drain(connections: Collection[BaseConnection]) -> None:
    """Lets the mails that have begun finish, and tells all other clients to connect again."""
    for connection in list(connections):
        connection.hang_up_unless_sending()
    with suppress(TimeoutError):
        async with asyncio.timeout(DRAIN_SECONDS):
            for connection in list(connections):
                await connection.closed.wait()
    for connection in list(connections):
        connection.hang_up()
