"""What failed deliveries are compared by, to see whether they have more in common than their account."""

import hashlib
from typing import NamedTuple


class Traits(NamedTuple):
    """Each is a `short_hash`, or None where the channel has no such thing."""

    sender: int | None = None
    domain: int | None = None
    """The group of recipients that share a fate, which for mail is the recipient's domain."""
    recipient: int | None = None


def short_hash(text: str) -> int:
    """Fifteen bits are enough to tell a few texts apart, and too few to identify anyone."""
    return int.from_bytes(hashlib.md5(text.lower().encode(), usedforsecurity=False).digest()[:2]) // 2
