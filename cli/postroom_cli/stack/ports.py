"""Finds free ports on loopback."""

import atexit
import random
import socket

LOOPBACK = "127.0.0.1"

# Kernels give higher ports to outgoing connections, which could take a server's port while the server restarts.
_SPARE_PORTS = range(15000, 32000)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def _reserve(port: int) -> bool:
    """A server may bind seconds after its port was chosen. Holding the same UDP port keeps other stacks away."""
    reservation = socket.socket(type=socket.SOCK_DGRAM)
    with socket.socket() as probe:
        # The servers set this option too, so the closed connections of an earlier run do not block the port.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            reservation.bind((LOOPBACK, port))
            probe.bind((LOOPBACK, port))
        except OSError:
            reservation.close()
            return False
    atexit.register(reservation.close)
    return True


def free_port(preferred: int | None = None) -> int:
    """Returns `preferred` if it is free, or else another port. It stays reserved while this process lives."""
    port = preferred
    while not port or not _reserve(port):
        port = random.SystemRandom().choice(_SPARE_PORTS)
    return port
