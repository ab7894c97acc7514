"""How long the client waits between tries."""

from collections.abc import Iterator
from itertools import chain, repeat


def pauses() -> Iterator[float]:
    return chain((0.1, 0.5), repeat(1.0))
