"""SES events, from a configuration set or an identity's notifications, inside an SNS message."""

from dataclasses import replace

from postroom.email.transport import METADATA_KEY
from postroom.feedback.email_events import Bounce, FeedbackType
from postroom_inbox_processor.parsers.fields import OUR_HEADER, Fields, joined
from postroom_inbox_processor.report import Report

_BOUNCES = {"Permanent": Bounce.HARD, "Transient": Bounce.SOFT}
# The other permanent ones name a list of SES's own: it did not try, which says nothing new about the mailbox.
_TRIED = ("General", "NoEmail", "")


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

    def for_each(recipients: Fields, report: Report, cause: Fields) -> list[Report]:
        return [
            replace(
                report, addresses=one["emailAddress"].texts, detail=joined(cause, one["status"], one["diagnosticCode"])
            )
            for one in recipients.each
        ]

    match kind:
        case "Send":
            return [base]
        case "Delivery":
            delivered = replace(base, type=FeedbackType.DELIVERED, detail=body["smtpResponse"].text)
            return [replace(delivered, addresses=(address,)) for address in body["recipients"].texts]
        case "DeliveryDelay":
            return for_each(body["delayedRecipients"], replace(base, type=FeedbackType.DEFERRED), body["delayType"])
        case "Bounce":
            if body["bounceType"].text == "Permanent" and body["bounceSubType"].text not in _TRIED:
                failed = replace(base, type=FeedbackType.REJECTED)
            else:
                bounce = _BOUNCES.get(body["bounceType"].text, Bounce.UNDETERMINED)
                failed = replace(base, type=FeedbackType.BOUNCED, bounce=bounce)
            return for_each(body["bouncedRecipients"], failed, body["bounceSubType"])
        case "Complaint" if body["complaintFeedbackType"].text != "not-spam":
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
