"""How an attempt ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

UNFINISHED = "unfinished"
"""The code of a TRANSIENT attempt that finished some recipients, and left the others to the next one, which is free."""


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    TRANSIENT = "transient"
    """It was not sent, and may be tried again later."""
    THROTTLED = "throttled"
    """The other side asks us to send more slowly."""
    ACCOUNT_FAULT = "account_fault"
    """The key, sender or account is wrong, or its quota is spent."""
    BAD_RECIPIENT = "bad_recipient"
    PERMANENT = "permanent"
    """It can never be sent as it is."""
    UNKNOWN = "unknown"
    """The request was sent but no reply came, so a retry may deliver a second copy."""


class Cause(StrEnum):
    """The likely source of a failure. Unless it is conclusive, `blame` checks it against other deliveries' results."""

    CONNECTION = "connection"
    """No connection could be made, or TLS failed."""
    LOGIN = "login"
    """A key is missing, or the other side refuses us whatever we send."""
    ACCOUNT = "account"
    """The reply is about the account, the sender or the server."""
    UNCLEAR = "unclear"
    DELIVERY = "delivery"
    """The reply is about this delivery or its recipients."""

    @property
    def conclusive(self) -> bool:
        """Whether no single delivery can cause it, so that the account must be at fault."""
        return self in (Cause.CONNECTION, Cause.LOGIN)


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    code: str = ""
    """A status code or an error's name, such as `550 5.1.1`. It is logged."""
    detail: str = ""
    """The text of the reply. It may quote anything, so it is never logged, and is scrubbed before it is stored."""
    provider_message_id: str | None = None
    retry_after: float | None = None
    hard_bounce: bool = False
    """With BAD_RECIPIENT, this means that the mailbox does not exist, and the address is suppressed."""
    recipients: Mapping[str, "Outcome"] = field(default_factory=dict)
    """The addresses that got a reply of their own. All others share this outcome."""
    cause: Cause | None = None
    """When it is left out, the verdict and the code decide."""

    @property
    def likely_cause(self) -> Cause:
        if self.cause:
            return self.cause
        if self.verdict is Verdict.BAD_RECIPIENT:
            return Cause.DELIVERY
        if self.verdict is Verdict.TRANSIENT and self.code == "no_connection":
            return Cause.CONNECTION
        if self.verdict is Verdict.ACCOUNT_FAULT and self.code.partition(" ")[0] in ("401", "credential"):
            return Cause.LOGIN
        return Cause.ACCOUNT if self.verdict in (Verdict.ACCOUNT_FAULT, Verdict.THROTTLED) else Cause.UNCLEAR

    @property
    def recipients_reached(self) -> int:
        """How many of the recipients with a reply of their own may have received the message."""
        return sum(own.verdict in (Verdict.ACCEPTED, Verdict.UNKNOWN) for own in self.recipients.values())

    @property
    def accepted_for_anyone(self) -> bool:
        return any(one.verdict is Verdict.ACCEPTED for one in (self, *self.recipients.values()))
