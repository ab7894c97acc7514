"""Reads Acme's webhook events."""

from postroom.plugins import METADATA_KEY, Bounce, FeedbackType, JsonFields, Parser, Report

TYPES = {"delivered": FeedbackType.DELIVERED, "bounced": FeedbackType.BOUNCED, "spam": FeedbackType.COMPLAINED}


class AcmeParser(Parser):
    def parse(self, event: JsonFields) -> list[Report]:
        name = event["event"].required_text
        if name not in TYPES:
            return []
        report = Report(
            type=TYPES[name],
            message_id=event["metadata"][METADATA_KEY].text,
            provider_message_id=event["message_id"].text,
            addresses=event["recipient"].texts,
            # Postroom ignores this unless the type is BOUNCED.
            bounce=Bounce.HARD if event["permanent"].is_true else Bounce.SOFT,
            detail=event["smtp_reply"].text,
            occurred_at=event["time"].timestamp,
        )
        return [report]
