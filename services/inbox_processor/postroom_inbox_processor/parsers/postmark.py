"""Reads Postmark's webhook records. Each post holds one."""

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.transport import METADATA_KEY
from postroom_core.inbound.json_fields import JsonFields, join_texts
from postroom_core.inbound.parser import Parser, Report
from postroom_core.suppressions.suppression import SuppressionReason

_TypeAndBounce = tuple[FeedbackType, Bounce | None]

_HARD = (FeedbackType.BOUNCED, Bounce.HARD)
_COMPLAINT = (FeedbackType.COMPLAINED, None)
_RECORDS: dict[str, _TypeAndBounce] = {
    "Delivery": (FeedbackType.DELIVERED, None),
    "SpamComplaint": _COMPLAINT,
    "Open": (FeedbackType.OPENED, None),
    "Click": (FeedbackType.CLICKED, None),
}
# Postmark also uses Bounce records for auto-replies and other things that are not failures.
_BOUNCE_TYPES: dict[str, _TypeAndBounce | None] = {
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
_SUPPRESSIONS: dict[str, _TypeAndBounce] = {
    "HardBounce": _HARD,
    "SpamComplaint": _COMPLAINT,
    "ManualSuppression": (FeedbackType.UNSUBSCRIBED, None),
}
_TIME_FIELDS = ("DeliveredAt", "BouncedAt", "ReceivedAt", "ChangedAt")


def _type_and_bounce(record: JsonFields) -> _TypeAndBounce | None:
    match record["RecordType"].required_text:
        case "Bounce":
            return _BOUNCE_TYPES.get(record["Type"].text, (FeedbackType.BOUNCED, Bounce.UNDETERMINED))
        case "SubscriptionChange":
            return _SUPPRESSIONS.get(record["SuppressionReason"].text) if record["SuppressSending"].is_true else None
        case other:
            return _RECORDS.get(other)


class PostmarkParser(Parser):
    def parse(self, record: JsonFields) -> list[Report]:
        if not (meaning := _type_and_bounce(record)):
            return []
        type, bounce = meaning
        detail = join_texts(record["Type"], record["Details"])
        only_listed = bounce and record["RecordType"].text == "SubscriptionChange"
        return [
            Report(
                type=type,
                bounce=bounce,
                listed_as=SuppressionReason.HARD_BOUNCE if only_listed else None,
                message_id=record["Metadata"][METADATA_KEY].text,
                provider_message_id=record["MessageID"].text,
                addresses=record["Recipient"].texts or record["Email"].texts,
                event_id=record["ID"].text,
                occurred_at=next(filter(None, (record[name].timestamp for name in _TIME_FIELDS)), None),
                detail=record["OriginalLink"].text or detail,
            )
        ]
