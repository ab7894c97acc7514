"""Reads Mailgun's webhook events. Each post holds one."""

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.json_fields import JsonFields, join_texts
from postroom_core.inbound.parser import Parser, Report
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


def _read_failure(event: JsonFields) -> tuple[FeedbackType, Bounce | None]:
    """Mailgun also calls blocks, expiry and its own lists permanent, so that word does not prove a dead mailbox."""
    reason = event["reason"].text
    if event["severity"].text != "permanent":
        return FeedbackType.DEFERRED, None
    if reason.startswith("suppress-"):
        return FeedbackType.REJECTED, None
    return FeedbackType.BOUNCED, _BOUNCES.get(reason)


class MailgunParser(Parser):
    def parse(self, event: JsonFields) -> list[Report]:
        data = event["event-data"]
        name, status = data["event"].required_text, data["delivery-status"]
        if name != "failed" and name not in _TYPES:
            return []
        reply = (status[field] for field in ("code", "enhanced-code", "message", "description"))
        detail = join_texts(data["reason"], *reply, data["reject"]["reason"])
        type, bounce = _read_failure(data) if name == "failed" else (_TYPES[name], None)
        return [
            Report(
                type=type,
                bounce=bounce,
                listed_as=_LISTS.get(data["reason"].text) if type is FeedbackType.REJECTED else None,
                message_id=data["user-variables"][METADATA_KEY].text,
                provider_message_id=data["message"]["headers"]["message-id"].text.strip("<>"),
                addresses=data["recipient"].texts,
                event_id=data["id"].text,
                occurred_at=data["timestamp"].timestamp,
                detail=data["url"].text or detail,
            )
        ]
