"""Says in plain words why a received mail has its status."""

from typing import NamedTuple

from postroom.inbound import InboundMessage, InboundStatus
from postroom_core.inbound.statuses import InboundReason, MatchedBy


class Explanation(NamedTuple):
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline}. {self.detail}"


_NEW = Explanation(
    "Not read yet",
    "The inbox processor reads a mail within seconds. If this one stays, check that the processor is running, and "
    "look for the entry with this id in the webhook inbox.",
)
_REASONS: dict[str | None, Explanation] = {
    InboundReason.NO_MATCH: Explanation(
        "Nothing matches it", "It did not come to a reply address or a route, and its headers name no stored message."
    ),
    InboundReason.SEVERAL_MATCHES: Explanation(
        "Several messages match it", "They have the same Message-ID, so its headers do not say which one it answers."
    ),
    InboundReason.OTHER_SENDER: Explanation(
        "From someone else", "It answers a message that was not sent to its sender, and that may have been forwarded."
    ),
    InboundReason.FAILED_CHECKS: Explanation(
        "The sender may be forged", "It failed a server's SPF, DKIM or DMARC check, or does not name one clear sender."
    ),
    InboundReason.ANSWERS_SECURITY: Explanation(
        "It may quote a password reset",
        "It answers SECURITY mail, but came to a route that others read. It is kept only as briefly as that mail.",
    ),
    InboundReason.UNREADABLE: Explanation(
        "It could not be read", "It is damaged or past a limit, or its entry in the webhook inbox was discarded."
    ),
    InboundReason.TOO_LARGE: Explanation("Too large", "It is over the size limit, so only a part of it was stored."),
    InboundReason.AUTO_REPLY: Explanation(
        "An automatic reply", "A program wrote it, as with an out-of-office note or a read receipt."
    ),
    InboundReason.SPAM: Explanation("Marked as spam", "The server that received it found spam or a virus."),
    InboundReason.UNVERIFIED_REPORT: Explanation(
        "A report without proof",
        "It looks like a bounce or a complaint, but has no valid token of a recent message, so it changed nothing.",
    ),
    InboundReason.OPERATOR: Explanation("Rejected by an operator", "It is kept, and can still be routed."),
}
_MATCHES: dict[str | None, str] = {
    MatchedBy.TOKEN: "A recipient of the message wrote to its signed reply address.",
    MatchedBy.HEADERS: "A recipient of the message wrote it, and its threading headers name that message.",
    MatchedBy.ROUTE: "It is new mail to an address that its route takes.",
    MatchedBy.OPERATOR: "An operator decided where it belongs.",
}


def explain(mail: InboundMessage) -> Explanation:
    """A newer release may have stored a reason that this one does not know."""
    if mail.status is InboundStatus.NEW:
        return _NEW
    if mail.status is not InboundStatus.ROUTED:
        return _REASONS.get(mail.reason, Explanation("Not routed", f"The reason is {mail.reason}."))
    named = f"The producer{'s' if len(mail.readers) > 1 else ''} {' and '.join(mail.readers)}"
    readers = f"{named} may read it." if mail.readers else "Only admins may read it."
    return Explanation("Routed", f"{_MATCHES.get(mail.matched_by, '')} {readers}".strip())
