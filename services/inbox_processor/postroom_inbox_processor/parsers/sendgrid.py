"""SendGrid's events, many to a post."""

from postroom.email.transport import METADATA_KEY
from postroom.feedback.email_events import Bounce, FeedbackType
from postroom_inbox_processor.parsers.fields import Fields, joined
from postroom_inbox_processor.report import Report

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


def parse(event: Fields) -> list[Report]:
    name = event["event"].required_text
    if name not in _TYPES:
        return []
    return [
        Report(
            type=_TYPES[name],
            bounce=_BOUNCES.get(event["type"].text, Bounce.UNDETERMINED) if name == "bounce" else None,
            our_id=event[METADATA_KEY].text,
            # The id that the send was answered with, then a dot and a suffix for the recipient.
            provider_id=event["sg_message_id"].text.partition(".")[0],
            addresses=event["email"].texts,
            event_id=event["sg_event_id"].text,
            occurred_at=event["timestamp"].moment,
            detail=event["url"].text or joined(event["status"], event["reason"], event["response"]),
        )
    ]
