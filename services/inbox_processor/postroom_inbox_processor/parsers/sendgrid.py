"""Reads SendGrid's webhook events. Each post holds an array of them."""

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.json_fields import JsonFields, join_texts
from postroom_core.inbound.parser import Parser, Report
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


class SendGridParser(Parser):
    def parse(self, event: JsonFields) -> list[Report]:
        name = event["event"].required_text
        if name not in _TYPES:
            return []
        detail = join_texts(event["status"], event["reason"], event["response"])
        return [
            Report(
                type=_TYPES[name],
                bounce=_BOUNCES.get(event["type"].text),
                listed_as=_LISTS.get(event["reason"].text.lower()) if name == "dropped" else None,
                message_id=event[METADATA_KEY].text,
                # SendGrid appends a dot and a suffix for the recipient to the id that it answered the send with.
                provider_message_id=event["sg_message_id"].text.partition(".")[0],
                addresses=event["email"].texts,
                event_id=event["sg_event_id"].text,
                occurred_at=event["timestamp"].timestamp,
                detail=event["url"].text or detail,
            )
        ]
