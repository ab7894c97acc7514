"""Mailgun's events, one to a post."""

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.bounces import bounce_kind
from postroom_core.inbound.event_fields import Fields, joined
from postroom_core.inbound.report import Report
from postroom_core.suppressions.suppression import SuppressionReason

_TYPES = {
    "accepted": None,
    "delivered": FeedbackType.DELIVERED,
    "rejected": FeedbackType.REJECTED,
    "complained": FeedbackType.COMPLAINED,
    "unsubscribed": FeedbackType.UNSUBSCRIBED,
    "opened": FeedbackType.OPENED,
    "clicked": FeedbackType.CLICKED,
}
_LISTS = {
    "suppress-bounce": SuppressionReason.HARD_BOUNCE,
    "suppress-complaint": SuppressionReason.COMPLAINT,
    "suppress-unsubscribe": SuppressionReason.UNSUBSCRIBE,
}
_BOUNCES = {"bounce": Bounce.HARD, "espblock": Bounce.SOFT, "old": Bounce.SOFT}


def _failure(event: Fields, detail: str) -> tuple[FeedbackType, Bounce | None]:
    """A permanent failure is not yet a dead mailbox: it covers blocks, expiry and Mailgun's own lists too."""
    reason = event["reason"].text
    if event["severity"].text != "permanent":
        return FeedbackType.DEFERRED, None
    if reason.startswith("suppress-"):
        return FeedbackType.REJECTED, None
    return FeedbackType.BOUNCED, bounce_kind(detail, _BOUNCES.get(reason, Bounce.UNDETERMINED))


def parse(post: Fields) -> list[Report]:
    event = post["event-data"]
    name, status = event["event"].required_text, event["delivery-status"]
    if name != "failed" and name not in _TYPES:
        return []
    reply = (status[field] for field in ("code", "enhanced-code", "message", "description"))
    detail = joined(event["reason"], *reply, event["reject"]["reason"])
    type, bounce = _failure(event, detail) if name == "failed" else (_TYPES[name], None)
    return [
        Report(
            type=type,
            bounce=bounce,
            listed=_LISTS.get(event["reason"].text) if type is FeedbackType.REJECTED else None,
            our_id=event["user-variables"][METADATA_KEY].text,
            provider_id=event["message"]["headers"]["message-id"].text.strip("<>"),
            addresses=event["recipient"].texts,
            event_id=event["id"].text,
            occurred_at=event["timestamp"].moment,
            detail=event["url"].text or detail,
        )
    ]
