"""The `smtp` role."""

from prometheus_client import Gauge

from postroom_core.access.authenticator import KeyAuthenticator
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings
from postroom_core.runtime.sockets import is_loopback, listening_socket
from postroom_core.smtp_server.server import serve_port
from postroom_enqueue.submission.handler import SubmissionHandler
from postroom_enqueue.submission.session import MAILS, Connection, Listener
from postroom_enqueue.submission.settings import Security, SmtpSettings

CONNECTIONS = Gauge("postroom_smtp_connections", "Open SMTP connections")


async def serve(runtime: Runtime) -> None:
    network, settings = runtime.settings(NetworkSettings), runtime.settings(SmtpSettings)
    certificate = settings.certificate(network.host)
    implicit = settings.smtp_security is Security.TLS
    listener = Listener(
        settings,
        SubmissionHandler(runtime),
        KeyAuthenticator(runtime.database),
        starttls=certificate.context if certificate and not implicit else None,
        requires_starttls=not implicit and not is_loopback(network.host),
        stopping=runtime.stopping,
    )
    CONNECTIONS.set_function(lambda: len(listener.connections))
    for reply in ("2xx", "4xx", "5xx"):
        MAILS.labels(reply)
    await serve_port(
        runtime,
        "smtp",
        listening_socket(network.host, network.smtp_port, "POSTROOM_SMTP_PORT"),
        lambda: Connection(listener),
        listener.connections,
        certificate=certificate,
        implicit_tls=implicit,
    )
    await listener.handler.close()
