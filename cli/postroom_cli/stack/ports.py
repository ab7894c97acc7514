"""Free ports on loopback."""

import random
import socket

LOOPBACK = "127.0.0.1"

# Below the ports that kernels lend to outgoing connections, one of which could take a server's port while it restarts.
_SPARE_PORTS = range(15000, 32000)
_handed_out: set[int] = set()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        # As the servers do, so that the closed connections of an earlier run are no obstacle.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def free_port(preferred: int | None = None) -> int:
    """`preferred` if it is free, or else another. No port is given twice, as its server may not have bound it yet."""
    port = preferred
    while not port or port in _handed_out or not _is_free(port):
        port = random.SystemRandom().choice(_SPARE_PORTS)
    _handed_out.add(port)
    return port
