"""What has been reported about mail after it was sent."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.addresses import mask_address

NO_POST = 0
"""The inbox id of an event that a provider gave in its answer to a send."""


class FeedbackType(StrEnum):
    DELIVERED = "DELIVERED"
    DEFERRED = "DEFERRED"
    BOUNCED = "BOUNCED"
    REJECTED = "REJECTED"
    COMPLAINED = "COMPLAINED"
    OPENED = "OPENED"
    CLICKED = "CLICKED"
    UNSUBSCRIBED = "UNSUBSCRIBED"


class Bounce(StrEnum):
    HARD = "hard"
    SOFT = "soft"
    UNDETERMINED = "undetermined"


class EmailEvent(BaseModel, frozen=True):
    type: FeedbackType
    bounce: Bounce | None
    recipient: str | None = Field(description="Masked. Null when the provider did not say which recipient it was.")
    detail: str | None
    provider: str | None = Field(description="Null for a recipient's own choice.")
    occurred_at: datetime


@dataclass(frozen=True, slots=True, kw_only=True)
class EventRow:
    identity: tuple[object, ...]
    """Equal for two reports of the same thing."""
    message_id: int | None
    position: int | None
    inbox_id: int
    type: FeedbackType
    bounce: Bounce | None
    provider: str | None
    detail: str | None
    occurred_at: datetime

    @property
    def hash(self) -> bytes:
        return hashlib.sha256(repr(self.identity).encode()).digest()


_INSERT = text("""
    INSERT INTO email_event (event_hash, message_id, position, inbox_id, type, bounce, provider, detail, occurred_at)
    SELECT * FROM unnest(
        CAST(:hashes AS bytea[]), CAST(:messages AS bigint[]), CAST(:positions AS smallint[]),
        CAST(:entries AS bigint[]), CAST(:types AS text[]), CAST(:bounces AS text[]), CAST(:providers AS text[]),
        CAST(:details AS text[]), CAST(:times AS timestamptz[])
    )
    ON CONFLICT (event_hash) DO NOTHING RETURNING event_hash
""")
_COUNT = text("""
    INSERT INTO email_event_count (hour, type, provider, events)
    SELECT date_trunc('hour', occurred_at, 'UTC'), type, provider, count(*)
    FROM unnest(CAST(:times AS timestamptz[]), CAST(:types AS text[]), CAST(:providers AS text[]))
        AS event (occurred_at, type, provider)
    GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
    ON CONFLICT (hour, type, provider) DO UPDATE SET events = email_event_count.events + excluded.events
""")
_EVENTS = text("""
    SELECT type, bounce, address, detail, provider, occurred_at
    FROM email_event LEFT JOIN email_recipient USING (message_id, position)
    WHERE message_id = :id ORDER BY occurred_at, id
""")


async def insert_events(connection: AsyncConnection, events: Collection[EventRow]) -> list[EventRow]:
    """Returns those that were not known yet, oldest first. Of two reports of one thing the first is kept."""
    by_hash = dict(sorted({event.hash: event for event in reversed(list(events))}.items()))
    distinct = by_hash.values()
    values = {
        "hashes": list(by_hash),
        "messages": [event.message_id for event in distinct],
        "positions": [event.position for event in distinct],
        "entries": [event.inbox_id for event in distinct],
        "types": [event.type for event in distinct],
        "bounces": [event.bounce for event in distinct],
        "providers": [event.provider for event in distinct],
        "details": [event.detail for event in distinct],
        "times": [event.occurred_at for event in distinct],
    }
    new = [by_hash[hash] for hash in await connection.scalars(_INSERT, values)]
    return sorted(new, key=lambda event: event.occurred_at)


async def count_events(connection: AsyncConnection, events: Collection[EventRow]) -> None:
    """Writers take turns on these few rows from here to the commit, so it comes last."""
    if events:
        values = {
            "times": [event.occurred_at for event in events],
            "types": [event.type for event in events],
            "providers": [event.provider or "" for event in events],
        }
        await connection.execute(_COUNT, values)


async def events_of(connection: AsyncConnection, message_id: int) -> list[EmailEvent]:
    """Oldest first."""
    rows = await connection.execute(_EVENTS, {"id": message_id})
    return [EmailEvent(**row._asdict(), recipient=row.address and mask_address(row.address)) for row in rows]
