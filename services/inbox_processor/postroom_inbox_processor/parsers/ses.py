"""Reads the SES event inside an SNS message. It comes from a configuration set or an identity's notifications."""

from dataclasses import replace

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.json_fields import JsonFields, join_texts
from postroom_core.inbound.parser import MESSAGE_ID_HEADER, Parser, Report
from postroom_core.suppressions.suppression import SuppressionReason

_BOUNCES = {"Permanent": Bounce.HARD, "Transient": Bounce.SOFT}
# The other permanent subtypes name one of the account's own lists, which says nothing new about the mailbox.
_ATTEMPTED_SUBTYPES = ("General", "NoEmail", "")
# These feedback reports are not complaints by a recipient.
_NO_COMPLAINT = ("not-spam", "auth-failure")


def as_bounce(report: Report, type: str, subtype: str, *, has_reply: bool) -> Report:
    """Completes a report from SES's bounce type and subtype. Resend uses the same ones."""
    if type == "Permanent" and subtype == "Suppressed":
        # The address has recently bounced for some customer of SES, and SES counts this as a bounce of ours.
        return replace(report, type=FeedbackType.BOUNCED, bounce=Bounce.HARD, listed_as=SuppressionReason.HARD_BOUNCE)
    if type == "Permanent" and subtype not in _ATTEMPTED_SUBTYPES:
        return replace(report, type=FeedbackType.REJECTED)
    if (type, subtype) == ("Transient", "General") and not has_reply:
        # This is how SES reports an automatic answer, such as an out-of-office note.
        return replace(report, type=None)
    return replace(report, type=FeedbackType.BOUNCED, bounce=_BOUNCES.get(type))


class SesParser(Parser):
    def parse(self, event: JsonFields) -> list[Report]:
        message = event["Message"].raw_text
        if event["Type"].text != "Notification" or message.startswith("Successfully validated SNS topic"):
            return []
        return _read_ses_event(JsonFields.parse(message.encode(errors="replace")))


def _read_ses_event(event: JsonFields) -> list[Report]:
    mail = event["mail"]
    kind = event["eventType"].text or event["notificationType"].required_text
    body = event[kind[0].lower() + kind[1:]]
    base = Report(
        type=None,
        message_id=join_texts(mail["tags"][METADATA_KEY]) or mail["headers"].value_named(MESSAGE_ID_HEADER),
        provider_message_id=mail["messageId"].text,
        # Another installation may use the same account and the same ids, but is unlikely to have the same recipients.
        addresses=mail["destination"].texts,
        occurred_at=body["timestamp"].timestamp,
    )

    def for_recipient(one: JsonFields, cause: JsonFields) -> Report:
        detail = join_texts(cause, one["status"], one["diagnosticCode"])
        return replace(base, addresses=one["emailAddress"].texts, detail=detail)

    match kind:
        case "Send":
            return [base]
        case "Delivery":
            delivered = replace(base, type=FeedbackType.DELIVERED, detail=body["smtpResponse"].text)
            return [replace(delivered, addresses=(address,)) for address in body["recipients"].texts]
        case "DeliveryDelay":
            delayed = (for_recipient(one, body["delayType"]) for one in body["delayedRecipients"].items)
            return [replace(report, type=FeedbackType.DEFERRED) for report in delayed]
        case "Bounce":
            type, subtype = body["bounceType"].text, body["bounceSubType"].text
            reports = []
            for one in body["bouncedRecipients"].items:
                has_reply = bool(join_texts(one["status"], one["diagnosticCode"]))
                reports.append(as_bounce(for_recipient(one, body["bounceSubType"]), type, subtype, has_reply=has_reply))
            return reports
        case "Complaint" if body["complaintSubType"].text:
            # Nobody has complained about this mail. SES did not send it, because the address is on a list.
            held = (for_recipient(one, body["complaintSubType"]) for one in body["complainedRecipients"].items)
            return [replace(report, type=FeedbackType.REJECTED) for report in held]
        case "Complaint" if body["complaintFeedbackType"].text not in _NO_COMPLAINT:
            # SES lists every recipient at the domain that reported it, and only one of them complained.
            suspects = tuple(one["emailAddress"].text for one in body["complainedRecipients"].items)
            detail = body["complaintFeedbackType"].text
            return [replace(base, type=FeedbackType.COMPLAINED, addresses=suspects, detail=detail)]
        case "Reject":
            rejected = replace(base, type=FeedbackType.REJECTED, detail=body["reason"].text)
            return [replace(rejected, addresses=(address,)) for address in base.addresses] or [rejected]
        case "Open":
            return [replace(base, type=FeedbackType.OPENED)]
        case "Click":
            return [replace(base, type=FeedbackType.CLICKED, detail=body["link"].text)]
        case "Subscription" if body["newTopicPreferences"]["unsubscribeAll"].is_true:
            return [replace(base, type=FeedbackType.UNSUBSCRIBED)]
    return []
