"""Stores events, once each, and the statuses that follow from them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom_core.email.events import Bounce, EventRow, FeedbackType, insert_events
from postroom_core.inbound.bounces import bounce_evidence
from postroom_core.mime.scrubber import scrub
from postroom_core.suppressions.suppression import OPTIONAL_CATEGORIES, SuppressionReason
from postroom_inbox_processor.matcher import Match, Recipient, SentMessage
from postroom_inbox_processor.reports import Entry

# A status only ever moves to the right, so the order in which events arrive does not matter.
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
    """Equal for two reports of the same thing."""
    entry: Entry
    type: FeedbackType
    bounce: Bounce | None = None
    listed: SuppressionReason | None = None
    message: SentMessage | None
    recipient: Recipient | None
    occurred_at: datetime
    detail: str | None = None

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
        """A provider's own link in a mail that cannot be unsubscribed from stands for all that can."""
        return [self.message.category] if self.message and self.message.category.optional else OPTIONAL_CATEGORIES


def _detail(match: Match) -> str:
    words, message = match.report.detail, match.message
    if match.report.type is FeedbackType.CLICKED:
        # The rest of a link is content, and often a secret.
        return link[1] if (link := _LINK_HOST.match(words)) else ""
    # A server's answer may quote the subject, which for these is not stored in clear.
    private = message is None or message.classified or message.category is Category.SECURITY
    if match.report.bounce:
        return bounce_evidence(words, private=private)
    if private:
        return code[0] if (code := _STATUS_CODE.search(words)) else ""
    return scrub(words)


def event_from(match: Match, type: FeedbackType) -> Event:
    entry, report, message, recipient = match.entry, match.report, match.message, match.recipient
    reported_at = report.occurred_at or entry.received_at
    identity: tuple[object, ...] = (entry.provider, str(type), str(report.bounce))
    identity += (message.id, recipient and recipient.position) if message else (recipient and recipient.key,)
    # What can happen to a recipient only once needs no id, which is as well: providers' ids change on a retry.
    if not (type in _STATUSES and message and recipient):
        identity += (report.event_id or report.detail, reported_at.timestamp())
    return Event(
        identity=identity,
        entry=entry,
        type=type,
        bounce=report.bounce,
        listed=report.listed_as,
        message=message,
        recipient=recipient,
        # An opt-out dated in the future would outrank every later choice.
        occurred_at=min(reported_at, entry.received_at),
        detail=_detail(match) or None,
    )


_LOCK_MESSAGES = text("SELECT FROM email_message WHERE id = ANY (:ids) ORDER BY id FOR NO KEY UPDATE")
_ADVANCE = text(f"""
    WITH ranked (statuses) AS (VALUES (ARRAY{_RANKED})), reported AS (
        SELECT * FROM unnest(CAST(:ids AS bigint[]), CAST(:positions AS smallint[]), CAST(:ranks AS int[]))
            AS reported (id, position, rank)
    ), recipients AS (
        UPDATE email_recipient AS recipient SET status = statuses[rank]
        FROM ranked, (SELECT id, position, max(rank) AS rank FROM reported GROUP BY id, position) AS highest
        WHERE message_id = ANY (:ids) AND message_id = highest.id AND recipient.position = highest.position
          AND rank > coalesce(array_position(statuses, status), 0)
    )
    UPDATE email_message AS message SET feedback = statuses[rank]
    FROM ranked, (SELECT id, max(rank) AS rank FROM reported GROUP BY id) AS highest
    WHERE message.id = ANY (:ids) AND message.id = highest.id AND rank > coalesce(array_position(statuses, feedback), 0)
""")


async def store_events(connection: AsyncConnection, events: Sequence[Event]) -> list[Event]:
    """Returns those that were not known yet."""
    if not events:
        return []
    await connection.execute(_LOCK_MESSAGES, {"ids": [event.message.id for event in events if event.message]})
    by_identity = {event.identity: event for event in reversed(events)}
    return [by_identity[row.identity] for row in await insert_events(connection, [event.row for event in events])]


async def advance_statuses(connection: AsyncConnection, events: Sequence[Event]) -> None:
    moves = [
        (event.message.id, event.recipient and event.recipient.position, _RANKED.index(_STATUSES[event.type]) + 1)
        for event in events
        if event.message and event.type in _STATUSES
    ]
    if moves:
        ids, positions, ranks = map(list, zip(*moves, strict=True))
        await connection.execute(_ADVANCE, {"ids": ids, "positions": positions, "ranks": ranks})
