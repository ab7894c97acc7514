"""The replies with which the listener turns something down. Only an unknown recipient and a mail's size are final."""

from enum import Enum

from prometheus_client import Counter

from postroom_core.inbound.arrivals import MAX_MAIL_BYTES, MAX_RECIPIENTS
from postroom_core.smtp_server.connection import TEMPORARY_FAILURE, TOO_MANY_CONNECTIONS

REFUSALS = Counter("postroom_listener_refusals", "Connections, recipients and mails that were turned down", ["reason"])


class Refused(Enum):
    UNKNOWN_RECIPIENT = "550 5.1.1 No such recipient here"
    TOO_LARGE = f"552 5.3.4 A mail may have at most {MAX_MAIL_BYTES:,} bytes"
    RECIPIENTS = f"452 4.5.3 A mail may have at most {MAX_RECIPIENTS} recipients; send it again for the others"
    FAULT = TEMPORARY_FAILURE
    CLIENT_RATE = "450 4.7.1 Too much mail from your address; try again later"
    CONNECTIONS = TOO_MANY_CONNECTIONS
    CLIENT_CONNECTIONS = "421 4.7.0 Too many connections from your address; try again later"
    UNKNOWN_RECIPIENTS = "421 4.7.0 Too many unknown recipients"
    COMMANDS = "421 4.7.0 Too many commands without a mail"
    TIMEOUT = "421 4.4.2 Idle or slow for too long"
    SLOW_MAIL = "421 4.4.2 This mail is slow, and other large mail is waiting; try again later"

    def __init__(self, _reply: str) -> None:
        self._counter = REFUSALS.labels(self.name.lower())

    def reply(self) -> str:
        """Also counts the refusal."""
        self._counter.inc()
        return self.value
