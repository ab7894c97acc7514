"""A delivery's states. docs/architecture.md draws them."""

from enum import StrEnum


class State(StrEnum):
    WAITING = "WAITING"
    SENDING = "SENDING"
    SENT = "SENT"
    DEAD_LETTER = "DEAD_LETTER"
    SUPPRESSED = "SUPPRESSED"
    CANCELLED = "CANCELLED"
    EXPIRED = "EXPIRED"
