"""What a list says about a message beside its status."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.messages import MessageSummary

_CAPTIONS = text("""
    SELECT CAST(id AS text), subject, (
        SELECT concat_ws(' ', code, error) FROM delivery_attempt
        WHERE delivery_id = delivery.id AND number = delivery.attempt AND state IN ('WAITING', 'DEAD_LETTER', 'EXPIRED')
    )
    FROM email_message JOIN delivery USING (id) WHERE id = ANY (:ids)
""")


@dataclass(frozen=True, slots=True)
class Caption:
    subject: str = "Private subject"
    """Some mail has none outside its encrypted content: SECURITY, classified, and that made from a notification."""
    failure: str | None = None
    """The provider's answer, if the latest attempt failed."""


async def captions_of(connection: AsyncConnection, messages: Iterable[MessageSummary]) -> dict[str, Caption]:
    captions = {message.id: Caption() for message in messages}
    for id, subject, failure in await connection.execute(_CAPTIONS, {"ids": [int(id) for id in captions]}):
        captions[id] = Caption(subject or captions[id].subject, failure)
    return captions
