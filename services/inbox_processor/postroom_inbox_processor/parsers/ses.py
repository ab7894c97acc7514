"""SES events, from a configuration set or an identity's notifications, inside an SNS message."""

from dataclasses import replace

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.bounces import bounce_kind
from postroom_core.inbound.event_fields import OUR_HEADER, Fields, joined
from postroom_core.inbound.report import Report
from postroom_core.suppressions.suppression import SuppressionReason

_BOUNCES = {"Permanent": Bounce.HARD, "Transient": Bounce.SOFT}
# The other permanent ones name a list of the account's own, which says nothing new about the mailbox.
_TRIED = ("General", "NoEmail", "")
# Feedback reports that no recipient's displeasure is behind.
_NO_COMPLAINT = ("not-spam", "auth-failure")


def as_bounce(report: Report, type: str, subtype: str, *, has_reply: bool) -> Report:
    """By SES's type and subtype of a bounce, which Resend uses too."""
    if type == "Permanent" and subtype == "Suppressed":
        # The address has lately bounced for some customer of SES, and SES counts this as a bounce of ours.
        return replace(report, type=FeedbackType.BOUNCED, bounce=Bounce.HARD, listed=SuppressionReason.HARD_BOUNCE)
    if type == "Permanent" and subtype not in _TRIED:
        return replace(report, type=FeedbackType.REJECTED)
    if (type, subtype) == ("Transient", "General") and not has_reply:
        # This is how SES reports an automatic answer, such as an out-of-office note.
        return replace(report, type=None)
    bounce = bounce_kind(report.detail, _BOUNCES.get(type, Bounce.UNDETERMINED))
    return replace(report, type=FeedbackType.BOUNCED, bounce=bounce)


def parse(envelope: Fields) -> list[Report]:
    message = envelope["Message"].raw_text
    if envelope["Type"].text != "Notification" or message.startswith("Successfully validated SNS topic"):
        return []
    event = Fields.parse(message.encode(errors="replace"))
    mail = event["mail"]
    kind = event["eventType"].text or event["notificationType"].required_text
    body = event[kind[0].lower() + kind[1:]]
    base = Report(
        type=None,
        our_id=joined(mail["tags"][METADATA_KEY]) or mail["headers"].value_named(OUR_HEADER),
        provider_id=mail["messageId"].text,
        # Another installation may use the same account and the same ids, but hardly for the same recipients.
        addresses=mail["destination"].texts,
        occurred_at=body["timestamp"].moment,
    )

    def about(one: Fields, cause: Fields) -> Report:
        detail = joined(cause, one["status"], one["diagnosticCode"])
        return replace(base, addresses=one["emailAddress"].texts, detail=detail)

    match kind:
        case "Send":
            return [base]
        case "Delivery":
            delivered = replace(base, type=FeedbackType.DELIVERED, detail=body["smtpResponse"].text)
            return [replace(delivered, addresses=(address,)) for address in body["recipients"].texts]
        case "DeliveryDelay":
            delayed = (about(one, body["delayType"]) for one in body["delayedRecipients"].each)
            return [replace(report, type=FeedbackType.DEFERRED) for report in delayed]
        case "Bounce":
            type, subtype = body["bounceType"].text, body["bounceSubType"].text
            return [
                as_bounce(
                    about(one, body["bounceSubType"]),
                    type,
                    subtype,
                    has_reply=bool(joined(one["status"], one["diagnosticCode"])),
                )
                for one in body["bouncedRecipients"].each
            ]
        case "Complaint" if body["complaintSubType"].text:
            # Nobody has complained of this mail. SES kept it back because of a list.
            held = (about(one, body["complaintSubType"]) for one in body["complainedRecipients"].each)
            return [replace(report, type=FeedbackType.REJECTED) for report in held]
        case "Complaint" if body["complaintFeedbackType"].text not in _NO_COMPLAINT:
            # SES lists every recipient at the domain that reported it, and only one of them complained.
            suspects = tuple(one["emailAddress"].text for one in body["complainedRecipients"].each)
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
