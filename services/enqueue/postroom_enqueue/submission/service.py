"""The `smtp` role."""

import asyncio
from contextlib import suppress

from prometheus_client import Gauge

from postroom_core.access.authenticator import KeyAuthenticator
from postroom_core.runtime.logs import log
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings
from postroom_core.runtime.sockets import is_loopback, listening_socket
from postroom_enqueue.submission.handler import SubmissionHandler
from postroom_enqueue.submission.session import MAILS, Connection, Listener
from postroom_enqueue.submission.settings import Security, SmtpSettings

DRAIN_SECONDS = 20.0
HANDSHAKE_SECONDS = 10.0
CERTIFICATE_SECONDS = 60.0

CONNECTIONS = Gauge("postroom_smtp_connections", "Open SMTP connections")


async def serve(runtime: Runtime) -> None:
    network, settings = runtime.settings(NetworkSettings), runtime.settings(SmtpSettings)
    context = settings.tls_context(network.host)
    implicit = settings.smtp_security is Security.TLS
    listener = Listener(
        settings,
        SubmissionHandler(runtime),
        KeyAuthenticator(runtime.database),
        starttls=None if implicit else context,
        requires_starttls=not implicit and not is_loopback(network.host),
        stopping=runtime.stopping,
    )
    CONNECTIONS.set_function(lambda: len(listener.connections))
    for reply in ("2xx", "4xx", "5xx"):
        MAILS.labels(reply)
    runtime.readiness["smtp"] = lambda: False
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(listener),
        sock=listening_socket(network.host, network.smtp_port, "POSTROOM_SMTP_PORT"),
        ssl=context if implicit else None,
        ssl_handshake_timeout=HANDSHAKE_SECONDS if implicit else None,
    )
    runtime.readiness["smtp"] = server.is_serving
    log.info("listening", role="smtp", host=network.host, port=server.sockets[0].getsockname()[1])

    async def renew_certificate() -> None:
        if context:
            settings.renew(context)

    try:
        await repeat("smtp_certificate", renew_certificate, CERTIFICATE_SECONDS, runtime.stopping)
    finally:
        server.close()
    await _drain(listener)
    await listener.handler.close()


async def _drain(listener: Listener) -> None:
    """Lets the mails that have begun finish, and tells all other clients to connect again."""
    for connection in list(listener.connections):
        connection.hang_up_unless_sending()
    with suppress(TimeoutError):
        async with asyncio.timeout(DRAIN_SECONDS):
            for connection in list(listener.connections):
                await connection.closed.wait()
    for connection in list(listener.connections):
        connection.hang_up()
