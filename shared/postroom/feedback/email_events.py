"""What has been reported about mail after it was sent."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.email.addresses import mask_address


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
    inbox_id: str = Field(description="The webhook post that brought it.")


_EVENTS = text("""
    SELECT type, bounce, address, detail, provider, occurred_at, CAST(inbox_id AS text)
    FROM email_event LEFT JOIN email_recipient USING (message_id, position)
    WHERE message_id = :id ORDER BY occurred_at, id
""")


async def events_of(connection: AsyncConnection, message_id: int) -> list[EmailEvent]:
    """Oldest first."""
    rows = await connection.execute(_EVENTS, {"id": message_id})
    return [EmailEvent(**row._asdict(), recipient=row.address and mask_address(row.address)) for row in rows]
