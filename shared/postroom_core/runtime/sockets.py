"""Opens the socket that a role listens on, and recognises loopback addresses."""

import ipaddress
import os
import socket

from postroom_core.runtime.settings import SettingError

BACKLOG = 2048


def listening_socket(host: str, port: int, variable: str) -> socket.socket:
    """`variable` names the port's setting, for the error message."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "unknown host"
        raise SettingError(f"cannot listen on {host}:{port} ({cause}); change {variable} or POSTROOM_HOST") from None
    # Accepted connections inherit it. asyncio's own loop would not set it, and each reply would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
