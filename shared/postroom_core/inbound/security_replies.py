"""Gives received mail the short retention period of the SECURITY mail that it answers, and so may quote."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

_SHORTEN_LIFE = text("""
    UPDATE inbound_content SET short_lived = true
    WHERE id = :id AND EXISTS (SELECT FROM email_message WHERE id = :message_id AND category = 'SECURITY')
""")


async def shorten_life_if_security(connection: AsyncConnection, id: int, message_id: int | None) -> None:
    """Call it in the transaction that ties the received mail to the message."""
    if message_id is not None:
        await connection.execute(_SHORTEN_LIFE, {"id": id, "message_id": message_id})
