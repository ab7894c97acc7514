"""SendGrid's events, many to a post."""

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.bounces import bounce_kind
from postroom_core.inbound.event_fields import Fields, joined
from postroom_core.inbound.report import Report
from postroom_core.suppressions.suppression import SuppressionReason

_TYPES = {
    "processed": None,
    "delivered": FeedbackType.DELIVERED,
    "deferred": FeedbackType.DEFERRED,
    "bounce": FeedbackType.BOUNCED,
    "dropped": FeedbackType.REJECTED,
    "spamreport": FeedbackType.COMPLAINED,
    "open": FeedbackType.OPENED,
    "click": FeedbackType.CLICKED,
    "unsubscribe": FeedbackType.UNSUBSCRIBED,
    "group_unsubscribe": FeedbackType.UNSUBSCRIBED,
}
_BOUNCES = {"bounce": Bounce.HARD, "blocked": Bounce.SOFT, "expired": Bounce.SOFT}
_LISTS = {
    "bounced address": SuppressionReason.HARD_BOUNCE,
    "spam reporting address": SuppressionReason.COMPLAINT,
    "unsubscribed address": SuppressionReason.UNSUBSCRIBE,
}


def parse(event: Fields) -> list[Report]:
    name = event["event"].required_text
    if name not in _TYPES:
        return []
    detail = joined(event["status"], event["reason"], event["response"])
    claimed = _BOUNCES.get(event["type"].text, Bounce.UNDETERMINED)
    return [
        Report(
            type=_TYPES[name],
            bounce=bounce_kind(detail, claimed) if name == "bounce" else None,
            listed=_LISTS.get(event["reason"].text.lower()) if name == "dropped" else None,
            our_id=event[METADATA_KEY].text,
            # The id that the send was answered with, then a dot and a suffix for the recipient.
            provider_id=event["sg_message_id"].text.partition(".")[0],
            addresses=event["email"].texts,
            event_id=event["sg_event_id"].text,
            occurred_at=event["timestamp"].moment,
            detail=event["url"].text or detail,
        )
    ]
