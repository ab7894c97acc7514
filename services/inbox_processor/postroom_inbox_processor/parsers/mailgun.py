"""Mailgun's events, one to a post."""

import re

from postroom.email.transport import METADATA_KEY
from postroom.feedback.email_events import Bounce, FeedbackType
from postroom_inbox_processor.parsers.fields import Fields, joined
from postroom_inbox_processor.report import Report

_TYPES = {
    "accepted": None,
    "delivered": FeedbackType.DELIVERED,
    "rejected": FeedbackType.REJECTED,
    "complained": FeedbackType.COMPLAINED,
    "unsubscribed": FeedbackType.UNSUBSCRIBED,
    "opened": FeedbackType.OPENED,
    "clicked": FeedbackType.CLICKED,
}
_STATUS = re.compile(r"(?<![\d.])[45]\.\d{1,3}\.\d{1,3}(?!\.?\d)")
# The sender's address, a policy or a full mailbox: the recipient exists.
_NOT_THE_MAILBOX = re.compile(r"4\..*|5\.1\.[78]|5\.2\.[23]|5\.7\..*")


def _failure(event: Fields, detail: str) -> tuple[FeedbackType, Bounce | None]:
    """A permanent failure is not yet a dead mailbox: it covers blocks, expiry and Mailgun's own lists too."""
    reason = event["reason"].text
    if event["severity"].text != "permanent":
        return FeedbackType.DEFERRED, None
    if reason.startswith("suppress-"):
        return FeedbackType.REJECTED, None
    status = found[0] if (found := _STATUS.search(detail)) else ""
    dead = (status.startswith("5.1.") or reason == "bounce") and not _NOT_THE_MAILBOX.fullmatch(status)
    return FeedbackType.BOUNCED, Bounce.HARD if dead else Bounce.SOFT


def parse(post: Fields) -> list[Report]:
    event = post["event-data"]
    name, status = event["event"].required_text, event["delivery-status"]
    if name != "failed" and name not in _TYPES:
        return []
    detail = joined(
        event["reason"], status["enhanced-code"], status["message"], status["description"], event["reject"]["reason"]
    )
    type, bounce = _failure(event, detail) if name == "failed" else (_TYPES[name], None)
    return [
        Report(
            type=type,
            bounce=bounce,
            our_id=event["user-variables"][METADATA_KEY].text,
            provider_id=event["message"]["headers"]["message-id"].text.strip("<>"),
            addresses=event["recipient"].texts,
            event_id=event["id"].text,
            occurred_at=event["timestamp"].moment,
            detail=event["url"].text or detail,
        )
    ]
