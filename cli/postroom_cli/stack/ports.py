"""Free ports on loopback."""

import atexit
import random
import socket

LOOPBACK = "127.0.0.1"

# Below the ports that kernels lend to outgoing connections, one of which could take a server's port while it restarts.
_SPARE_PORTS = range(15000, 32000)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0


def _reserve(port: int) -> bool:
    """A server may bind seconds after its port was chosen. Holding the port's UDP twin keeps other stacks off it."""
    twin = socket.socket(type=socket.SOCK_DGRAM)
    with socket.socket() as probe:
        # As the servers do, so that the closed connections of an earlier run are no obstacle.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            twin.bind((LOOPBACK, port))
            probe.bind((LOOPBACK, port))
        except OSError:
            twin.close()
            return False
    atexit.register(twin.close)
    return True


def free_port(preferred: int | None = None) -> int:
    """`preferred` if it is free, or else another. Nobody is given it again while this process lives."""
    port = preferred
    while not port or not _reserve(port):
        port = random.SystemRandom().choice(_SPARE_PORTS)
    return port
