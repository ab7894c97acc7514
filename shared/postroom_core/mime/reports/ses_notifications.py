"""Reads the JSON that Amazon SNS mails for SES when a topic has an email subscription."""

import json
import re
from typing import Any

from postroom_core.mime.reports.fields import field_address
from postroom_core.mime.reports.model import BOUNCE_HEADER, MAX_RECIPIENTS, MailKind, MailReport
from postroom_core.mime.reports.origin import Origin
from postroom_core.mime.reports.replies import find_status, reported

_KINDS = {
    "bounce": (MailKind.BOUNCE, "bouncedRecipients"),
    "complaint": (MailKind.COMPLAINT, "complainedRecipients"),
    "delivery": (MailKind.DELIVERY, "recipients"),
}
# Sendmail breaks a line that is too long for SMTP in this way, and a notification is one line.
_FORCED_BREAK = re.compile(r"!\n ")


def read_ses_notification(text: str, origin: Origin) -> MailReport | None:
    if "@sns.amazonaws.com" not in origin.sender.lower():
        return None
    try:
        event, _ = json.JSONDecoder(strict=False).raw_decode(_FORCED_BREAK.sub("", text).strip())
        return _report(json.loads(event["Message"], strict=False) if "Message" in event else event)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return MailReport(MailKind.AUTO_REPLY)


def _report(event: Any) -> MailReport:
    name = (event.get("notificationType") or event["eventType"]).lower()
    kind, key = _KINDS[name]
    if event[name].get("complaintFeedbackType") in ("not-spam", "auth-failure"):
        return MailReport(MailKind.AUTO_REPLY)
    entries = [{"emailAddress": one} if isinstance(one, str) else one for one in event[name][key][:MAX_RECIPIENTS]]
    recipients = tuple(
        reported(kind, address, None, one.get("diagnosticCode", ""), status=find_status(one.get("status", "")))
        for one in entries
        if (address := field_address(one["emailAddress"]))
    )
    headers = event.get("mail", {}).get("headers", ())
    tokens = tuple(one["value"] for one in headers if one["name"] == BOUNCE_HEADER and one["value"].isalnum())
    return MailReport(kind, recipients, quoted_tokens=tokens[:1])
