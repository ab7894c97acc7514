"""What a received mail turns out to be, and what it says about the recipients of a mail that was sent."""

from dataclasses import dataclass, field

from postroom.enums import Choice
from postroom_core.mime.bounces import classify_bounce

BOUNCE_HEADER = "X-Postroom-Bounce"
"""A sent mail carries its signed token in this header, and most reports quote it."""
MAX_RECIPIENTS = 1000
"""A report is read for this many recipients, which is more than a mail can have."""


class MailKind(Choice):
    BOUNCE = "bounce"
    DELAY = "delay"
    COMPLAINT = "complaint"
    AUTO_REPLY = "auto_reply"
    DELIVERY = "delivery"
    MAIL = "mail"


@dataclass(frozen=True, slots=True)
class ReportedRecipient:
    address: str
    """The address that the mail was sent to, if the report says so, and otherwise the one that it speaks of."""
    action: MailKind
    """BOUNCE, DELAY, DELIVERY or COMPLAINT. One report may say different things about its recipients."""
    status: str = ""
    """An enhanced status code such as 5.1.1, or nothing."""
    reply: str = ""
    """The status and the server's words about this recipient alone. The classifier gets exactly this."""
    forwarded_to: str | None = None
    """The address that the report is really about, if `address` forwards to it."""
    is_diagnostic_code: bool = field(default=False, compare=False)
    """True if `reply` has no words but those of that field. Others may run on into the mail that is returned."""

    @property
    def final_address(self) -> str:
        """The address that `status`, `reply` and `hard` are about."""
        return self.forwarded_to or self.address

    @property
    def hard(self) -> bool:
        return self.action is MailKind.BOUNCE and classify_bounce("", self.reply).dead


@dataclass(frozen=True, slots=True)
class MailReport:
    kind: MailKind
    recipients: tuple[ReportedRecipient, ...] = ()
    reply: str = ""
    """The words of a bounce or a delay warning that names no recipient."""
    quoted_tokens: tuple[str, ...] = ()
    """The values of `BOUNCE_HEADER` in the mail that a report returns. Nothing has verified them."""
    passed_on: bool = False
    """Whether the returned mail had reached a mailbox, whose owner or rules then sent it on."""
