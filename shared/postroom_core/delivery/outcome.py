"""How an attempt ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


class Verdict(StrEnum):
    ACCEPTED = "accepted"
    TRANSIENT = "transient"
    """It did not leave, and may go later."""
    THROTTLED = "throttled"
    """Too fast."""
    ACCOUNT_FAULT = "account_fault"
    """The key, sender or account is wrong, or its quota is spent."""
    BAD_RECIPIENT = "bad_recipient"
    PERMANENT = "permanent"
    """It can never be sent as it is."""
    UNKNOWN = "unknown"
    """The request went out and no answer came, so a retry may repeat it."""


class Cause(StrEnum):
    """What a failure points to. Unless it is conclusive this is a first guess, which other deliveries settle."""

    CONNECTION = "connection"
    """No connection could be made, or TLS failed."""
    LOGIN = "login"
    """A key is missing, or the other side turns us away whatever the delivery."""
    ACCOUNT = "account"
    """The answer names the account, the sender or the server."""
    UNCLEAR = "unclear"
    DELIVERY = "delivery"
    """The answer names this delivery or its recipients."""

    @property
    def conclusive(self) -> bool:
        """Whether it is something that no single delivery can bring about."""
        return self in (Cause.CONNECTION, Cause.LOGIN)


@dataclass(frozen=True, slots=True)
class Outcome:
    verdict: Verdict
    code: str = ""
    """Safe to log: a status code or an error's name, such as `550 5.1.1`."""
    detail: str = ""
    """The other side's words. They may quote anything, so they are never logged, and scrubbed before storing."""
    provider_message_id: str | None = None
    retry_after: float | None = None
    hard_bounce: bool = False
    """With BAD_RECIPIENT: the mailbox does not exist, so the address is suppressed."""
    recipients: Mapping[str, "Outcome"] = field(default_factory=dict)
    """The addresses that got an answer of their own. All others share this outcome."""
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
        """How many of those with an answer of their own may have got it."""
        return sum(own.verdict in (Verdict.ACCEPTED, Verdict.UNKNOWN) for own in self.recipients.values())

    @property
    def accepted_for_anyone(self) -> bool:
        return any(one.verdict is Verdict.ACCEPTED for one in (self, *self.recipients.values()))
