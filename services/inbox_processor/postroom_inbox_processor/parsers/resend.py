"""Resend's events, one to a post."""

from postroom.email.transport import METADATA_KEY
from postroom.feedback.email_events import Bounce, FeedbackType
from postroom_inbox_processor.parsers.fields import OUR_HEADER, Fields, joined
from postroom_inbox_processor.report import Report

_TYPES = {
    "email.sent": None,
    "email.delivered": FeedbackType.DELIVERED,
    "email.delivery_delayed": FeedbackType.DEFERRED,
    "email.bounced": FeedbackType.BOUNCED,
    "email.complained": FeedbackType.COMPLAINED,
    "email.opened": FeedbackType.OPENED,
    "email.clicked": FeedbackType.CLICKED,
    "email.failed": FeedbackType.REJECTED,
    "email.suppressed": FeedbackType.REJECTED,
}
_BOUNCES = {"Permanent": Bounce.HARD, "Transient": Bounce.SOFT}


def parse(event: Fields) -> list[Report]:
    name, data = event["type"].required_text, event["data"]
    if name not in _TYPES:
        return []
    bounce, tags = data["bounce"], data["tags"]
    detail = joined(
        bounce["diagnosticCode"], bounce["message"], data["failed"]["reason"], data["suppressed"]["message"]
    )
    return [
        Report(
            type=_TYPES[name],
            bounce=_BOUNCES.get(bounce["type"].text, Bounce.UNDETERMINED) if name == "email.bounced" else None,
            our_id=tags[METADATA_KEY].text or tags.value_named(METADATA_KEY) or data["headers"].value_named(OUR_HEADER),
            provider_id=data["email_id"].text,
            addresses=data["to"].texts,
            may_echo_to=True,
            occurred_at=event["created_at"].moment,
            detail=data["click"]["link"].text or detail,
        )
    ]
