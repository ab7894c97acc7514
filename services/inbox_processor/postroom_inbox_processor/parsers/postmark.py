"""Postmark's webhooks, one record to a post."""

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.bounces import bounce_kind
from postroom_core.inbound.event_fields import Fields, joined
from postroom_core.inbound.report import Report
from postroom_core.suppressions.suppression import SuppressionReason

Meaning = tuple[FeedbackType, Bounce | None]

_HARD = (FeedbackType.BOUNCED, Bounce.HARD)
_COMPLAINT = (FeedbackType.COMPLAINED, None)
_RECORDS: dict[str, Meaning] = {
    "Delivery": (FeedbackType.DELIVERED, None),
    "SpamComplaint": _COMPLAINT,
    "Open": (FeedbackType.OPENED, None),
    "Click": (FeedbackType.CLICKED, None),
}
# A Bounce record also brings auto-replies and other things that are no failure.
_BOUNCE_TYPES: dict[str, Meaning | None] = {
    "HardBounce": _HARD,
    "BadEmailAddress": _HARD,
    "SoftBounce": (FeedbackType.BOUNCED, Bounce.SOFT),
    "SpamComplaint": _COMPLAINT,
    "Unsubscribe": (FeedbackType.UNSUBSCRIBED, None),
    **dict.fromkeys(("Transient", "DnsError"), (FeedbackType.DEFERRED, None)),
    **dict.fromkeys(
        ("Blocked", "DMARCPolicy", "SpamNotification", "VirusNotification", "ManuallyDeactivated", "SMTPApiError"),
        (FeedbackType.REJECTED, None),
    ),
    **dict.fromkeys(("AutoResponder", "AddressChange", "ChallengeVerification", "Subscribe")),
}
_SUPPRESSIONS: dict[str, Meaning] = {
    "HardBounce": _HARD,
    "SpamComplaint": _COMPLAINT,
    "ManualSuppression": (FeedbackType.UNSUBSCRIBED, None),
}
_TIMES = ("DeliveredAt", "BouncedAt", "ReceivedAt", "ChangedAt")


def _meaning(record: Fields) -> Meaning | None:
    match record["RecordType"].required_text:
        case "Bounce":
            return _BOUNCE_TYPES.get(record["Type"].text, (FeedbackType.BOUNCED, Bounce.UNDETERMINED))
        case "SubscriptionChange":
            return _SUPPRESSIONS.get(record["SuppressionReason"].text) if record["SuppressSending"].is_true else None
        case other:
            return _RECORDS.get(other)


def parse(record: Fields) -> list[Report]:
    if not (meaning := _meaning(record)):
        return []
    type, claimed = meaning
    detail = joined(record["Type"], record["Details"])
    only_listed = claimed and record["RecordType"].text == "SubscriptionChange"
    return [
        Report(
            type=type,
            bounce=claimed and bounce_kind(detail, claimed),
            listed=SuppressionReason.HARD_BOUNCE if only_listed else None,
            our_id=record["Metadata"][METADATA_KEY].text,
            provider_id=record["MessageID"].text,
            addresses=record["Recipient"].texts or record["Email"].texts,
            event_id=record["ID"].text,
            occurred_at=next(filter(None, (record[name].moment for name in _TIMES)), None),
            detail=record["OriginalLink"].text or detail,
        )
    ]
