"""Reads Resend's webhook events. Each post holds one."""

from postroom_core.email.events import FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.json_fields import JsonFields, join_texts
from postroom_core.inbound.parser import MESSAGE_ID_HEADER, Parser, Report
from postroom_core.mime.bounces import has_status_code
from postroom_inbox_processor.parsers.ses import as_bounce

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


class ResendParser(Parser):
    def parse(self, event: JsonFields) -> list[Report]:
        name, data = event["type"].required_text, event["data"]
        if name not in _TYPES:
            return []
        bounce, tags = data["bounce"], data["tags"]
        detail = join_texts(
            bounce["diagnosticCode"], bounce["message"], data["failed"]["reason"], data["suppressed"]["message"]
        )
        report = Report(
            type=_TYPES[name],
            message_id=tags[METADATA_KEY].text
            or tags.value_named(METADATA_KEY)
            or data["headers"].value_named(MESSAGE_ID_HEADER),
            provider_message_id=data["email_id"].text,
            addresses=data["to"].texts,
            addresses_may_be_to_header=True,
            occurred_at=event["created_at"].timestamp,
            detail=data["click"]["link"].text or detail,
        )
        if report.type is not FeedbackType.BOUNCED:
            return [report]
        has_reply = bool(bounce["diagnosticCode"].texts) or has_status_code(detail)
        return [as_bounce(report, bounce["type"].text, bounce["subType"].text, has_reply=has_reply)]
