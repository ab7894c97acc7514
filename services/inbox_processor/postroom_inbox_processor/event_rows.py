"""Stores events, once each, and the statuses that follow from them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Category
from postroom.email.scrubbing import scrub
from postroom.feedback.email_events import Bounce, FeedbackType
from postroom.suppressions.suppression import OPTIONAL_CATEGORIES
from postroom_inbox_processor.matching import Match, Recipient, SentMessage
from postroom_inbox_processor.reading import Entry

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
    message: SentMessage | None
    recipient: Recipient | None
    occurred_at: datetime
    detail: str | None = None

    @property
    def hash(self) -> bytes:
        return hashlib.sha256(repr(self.identity).encode()).digest()

    @property
    def opted_out_of(self) -> Sequence[Category]:
        """A provider's own link in a mail that cannot be unsubscribed from stands for all that can."""
        return [self.message.category] if self.message and self.message.category.optional else OPTIONAL_CATEGORIES


def _detail(match: Match) -> str:
    words, message = match.report.detail, match.message
    if match.report.type is FeedbackType.CLICKED:
        # The rest of a link is content, and often a secret.
        return link[1] if (link := _LINK_HOST.match(words)) else ""
    if message is None or message.classified or message.category is Category.SECURITY:
        # A server's answer may quote the subject, which for these is not stored in clear.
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
        message=message,
        recipient=recipient,
        # An opt-out dated in the future would outrank every later choice.
        occurred_at=min(reported_at, entry.received_at),
        detail=_detail(match) or None,
    )


_LOCK_MESSAGES = text("SELECT FROM email_message WHERE id = ANY (:ids) ORDER BY id FOR NO KEY UPDATE")
_INSERT = text("""
    INSERT INTO email_event (event_hash, message_id, position, inbox_id, type, bounce, provider, detail, occurred_at)
    SELECT * FROM unnest(
        CAST(:hashes AS bytea[]), CAST(:messages AS bigint[]), CAST(:positions AS smallint[]),
        CAST(:entries AS bigint[]), CAST(:types AS text[]), CAST(:bounces AS text[]), CAST(:providers AS text[]),
        CAST(:details AS text[]), CAST(:times AS timestamptz[])
    )
    ON CONFLICT (event_hash) DO NOTHING RETURNING event_hash
""")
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
_COUNT = text("""
    INSERT INTO email_event_count (hour, type, provider, events)
    SELECT date_trunc('hour', occurred_at, 'UTC'), type, provider, count(*)
    FROM unnest(CAST(:times AS timestamptz[]), CAST(:types AS text[]), CAST(:providers AS text[]))
        AS event (occurred_at, type, provider)
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    ON CONFLICT (hour, type, provider) DO UPDATE SET events = email_event_count.events + excluded.events
""")


async def store_events(connection: AsyncConnection, events: Sequence[Event]) -> list[Event]:
    """Returns those that were not known yet."""
    if not events:
        return []
    by_hash = dict(sorted({event.hash: event for event in reversed(events)}.items()))
    distinct = by_hash.values()
    await connection.execute(_LOCK_MESSAGES, {"ids": [event.message.id for event in distinct if event.message]})
    values = {
        "hashes": list(by_hash),
        "messages": [event.message and event.message.id for event in distinct],
        "positions": [event.recipient and event.recipient.position for event in distinct],
        "entries": [event.entry.id for event in distinct],
        "types": [event.type for event in distinct],
        "bounces": [event.bounce for event in distinct],
        "providers": [event.entry.provider for event in distinct],
        "details": [event.detail for event in distinct],
        "times": [event.occurred_at for event in distinct],
    }
    new = [by_hash[hash] for hash in await connection.scalars(_INSERT, values)]
    return sorted(new, key=lambda event: event.occurred_at)


async def advance_statuses(connection: AsyncConnection, events: Sequence[Event]) -> None:
    moves = [
        (event.message.id, event.recipient and event.recipient.position, _RANKED.index(_STATUSES[event.type]) + 1)
        for event in events
        if event.message and event.type in _STATUSES
    ]
    if moves:
        ids, positions, ranks = map(list, zip(*moves, strict=True))
        await connection.execute(_ADVANCE, {"ids": ids, "positions": positions, "ranks": ranks})


async def count_events(connection: AsyncConnection, events: Sequence[Event]) -> None:
    """Processors take turns on these few rows from here to the commit, so it comes last."""
    if events:
        values = {
            "times": [event.occurred_at for event in events],
            "types": [event.type for event in events],
            "providers": [event.entry.provider or "" for event in events],
        }
        await connection.execute(_COUNT, values)
