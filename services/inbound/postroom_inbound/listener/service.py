"""The `inbound` role."""

from prometheus_client import Gauge

from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings
from postroom_core.runtime.sockets import listening_socket
from postroom_core.smtp_server.server import serve_port
from postroom_inbound.listener.clients import RateLimit
from postroom_inbound.listener.session import Connection, Listener
from postroom_inbound.listener.settings import ListenerSettings
from postroom_inbound.listener.store import MailStore

CONNECTIONS = Gauge("postroom_listener_connections", "Open connections to the inbound port")


async def serve(runtime: Runtime) -> None:
    network, settings = runtime.settings(NetworkSettings), runtime.settings(ListenerSettings)
    certificate = settings.certificate()
    listener = Listener(
        settings,
        MailStore(runtime, settings.inbound_protocol.value),
        RateLimit(settings.inbound_client_recipients_per_minute),
        starttls=certificate.context if certificate else None,
        stopping=runtime.stopping,
    )
    CONNECTIONS.set_function(lambda: len(listener.connections))
    await serve_port(
        runtime,
        "inbound",
        listening_socket(network.host, network.inbound_port, "POSTROOM_INBOUND_PORT"),
        lambda: Connection(listener),
        listener.connections,
        certificate=certificate,
    )
