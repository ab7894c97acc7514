"""Stores each event once, updates the statuses that follow from it, and tells subscribers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom_core.email.events import Bounce, EventRow, FeedbackType, insert_events
from postroom_core.events.status import StatusEvent
from postroom_core.events.types import EventType
from postroom_core.mime.bounces import bounce_evidence
from postroom_core.mime.scrubber import scrub
from postroom_core.storage.bulk_insert import as_arrays
from postroom_core.suppressions.suppression import OPTIONAL_CATEGORIES, SuppressionReason
from postroom_inbox_processor.entry import Entry
from postroom_inbox_processor.matcher import Evidence, Match, Recipient, SentMessage

# A status only moves towards the end of this list, so the order in which events arrive does not matter.
_RANKED = ["DELIVERED", "BOUNCED", "COMPLAINED"]
_STATUSES = {
    FeedbackType.DELIVERED: "DELIVERED",
    FeedbackType.BOUNCED: "BOUNCED",
    FeedbackType.REJECTED: "BOUNCED",
    FeedbackType.COMPLAINED: "COMPLAINED",
}
_LINK_HOST = re.compile(r"https?://(?:[^/?#]*@)?([\w.-]{1,253})(?:[:/?#]|$)", re.IGNORECASE)
_STATUS_CODE = re.compile(r"(?<![\w.])[245]\.\d{1,3}\.\d{1,3}(?!\.?\d)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    identity: tuple[object, ...]
    """Two reports of the same occurrence have the same identity."""
    entry: Entry
    type: FeedbackType
    bounce: Bounce | None = None
    listed_as: SuppressionReason | None = None
    message: SentMessage | None
    recipient: Recipient | None
    tenant: str | None
    """None if it could be about the mail of several."""
    occurred_at: datetime
    detail: str | None = None
    evidence: Evidence = Evidence.DIRECT

    @property
    def row(self) -> EventRow:
        return EventRow(
            identity=self.identity,
            message_id=self.message.id if self.message else None,
            position=self.recipient.position if self.recipient else None,
            inbox_id=self.entry.id,
            type=self.type,
            bounce=self.bounce,
            provider=self.entry.provider,
            detail=self.detail,
            occurred_at=self.occurred_at,
        )

    @property
    def opted_out_of(self) -> Sequence[Category]:
        """If the mail's category is not optional, a provider's own unsubscribe link stops all optional ones."""
        return [self.message.category] if self.message and self.message.category.optional else OPTIONAL_CATEGORIES


def _detail(match: Match) -> str:
    words, message = match.report.detail, match.message
    if match.report.type is FeedbackType.CLICKED:
        # The rest of a link is content, and often a secret.
        return link[1] if (link := _LINK_HOST.match(words)) else ""
    # A server's reply may quote the subject. Where that is private or unknown, none of the reply's words are kept.
    subject = message.subject if message else None
    if match.report.bounce:
        return bounce_evidence(words, private=subject is None, subject=subject or "")
    if subject is None:
        return code[0] if (code := _STATUS_CODE.search(words)) else ""
    return scrub(words, subject=subject)


def event_from_match(match: Match, type: FeedbackType) -> Event:
    entry, report, message, recipient = match.entry, match.report, match.message, match.recipient
    reported_at = report.occurred_at or entry.received_at
    identity: tuple[object, ...] = (entry.provider, str(type), str(report.bounce))
    identity += (message.id, recipient and recipient.position) if message else (recipient and recipient.key,)
    # An event that can happen to a recipient only once needs no id. Providers may change their ids on a retry.
    if not (type in _STATUSES and message and recipient):
        identity += (report.event_id or report.detail, reported_at.timestamp())
    return Event(
        identity=identity,
        entry=entry,
        type=type,
        bounce=report.bounce,
        listed_as=report.listed_as,
        message=message,
        recipient=recipient,
        tenant=match.tenant,
        # An opt-out dated in the future would outrank every later choice.
        occurred_at=min(reported_at, entry.received_at),
        detail=_detail(match) or None,
        evidence=match.evidence,
    )


_LOCK_MESSAGES = text("SELECT FROM email_message WHERE id = ANY (:ids) ORDER BY id FOR NO KEY UPDATE")
# A recipient who has a status gets no retry, so a report that another recipient could have written must not give one to
# somebody who is still owed the mail.
_ADVANCE = text(f"""
    WITH ranked (statuses) AS (VALUES (ARRAY{_RANKED})), reported AS (
        SELECT * FROM unnest(
            CAST(:ids AS bigint[]), CAST(:positions AS smallint[]), CAST(:ranks AS int[]), CAST(:proven AS bool[])
        ) AS reported (id, position, rank, proven)
    ), recipients AS (
        UPDATE email_recipient AS recipient SET status = statuses[rank]
        FROM ranked, (
            SELECT id, position, max(rank) AS rank, bool_or(proven) AS proven FROM reported GROUP BY id, position
        ) AS highest
        WHERE message_id = ANY (:ids) AND message_id = highest.id AND recipient.position = highest.position
          AND rank > coalesce(array_position(statuses, status), 0)
          AND (proven OR status <> 'FAILED' OR (SELECT state = 'SENT' FROM delivery WHERE delivery.id = highest.id))
    )
    UPDATE email_message AS message SET feedback = statuses[rank]
    FROM ranked, (SELECT id, max(rank) AS rank FROM reported GROUP BY id) AS highest
    WHERE message.id = ANY (:ids) AND message.id = highest.id AND rank > coalesce(array_position(statuses, feedback), 0)
""")


async def store_events(connection: AsyncConnection, events: Sequence[Event]) -> list[Event]:
    if not events:
        return []
    await connection.execute(_LOCK_MESSAGES, {"ids": [event.message.id for event in events if event.message]})
    by_identity = {event.identity: event for event in reversed(events)}
    return [by_identity[row.identity] for row in await insert_events(connection, [event.row for event in events])]


async def advance_statuses(connection: AsyncConnection, events: Sequence[Event]) -> None:
    moves = [
        (
            event.message.id,
            event.recipient and event.recipient.position,
            _RANKED.index(_STATUSES[event.type]) + 1,
            event.evidence is not Evidence.UNPROVEN,
        )
        for event in events
        if event.message and event.type in _STATUSES
    ]
    if moves:
        await connection.execute(_ADVANCE, as_arrays(("ids", "positions", "ranks", "proven"), moves))


def status_event_fields(event: Event) -> dict[str, object]:
    recipient = event.recipient
    data: dict[str, object] = {
        "provider": event.entry.provider,
        "occurred_at": event.occurred_at,
        "recipient": recipient and {"kind": recipient.kind, "position": recipient.position},
    }
    if event.bounce:
        data["bounce"] = event.bounce
    if event.type is FeedbackType.UNSUBSCRIBED:
        data["categories"] = event.opted_out_of if recipient else []
    return data


def as_status_events(events: Sequence[Event]) -> list[StatusEvent]:
    """Leaves out events that name no message, because a status event is always about one."""
    return [
        StatusEvent(EventType[f"EMAIL_{event.type}"], status_event_fields(event), event.message.id)
        for event in events
        if event.message
    ]
