"""Keeps received mail that may quote SECURITY mail, such as a password reset, as briefly and as privately as that."""

from collections.abc import Collection

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

_SHORTEN_LIFE = text("""
    UPDATE inbound_content SET short_lived = true WHERE id = :id AND EXISTS (
        SELECT FROM email_message
        WHERE category = 'SECURITY' AND (id = :message_id OR rfc_message_id = ANY (CAST(:named AS text[]) COLLATE "C"))
    )
""")
_SHUT_OUT_ROUTE = text("""
    UPDATE inbound_message SET route_producer = NULL
    WHERE id = :id AND EXISTS (SELECT FROM email_message WHERE id = :message_id AND category = 'SECURITY')
""")


async def protect_if_security(
    connection: AsyncConnection, id: int, message_id: int | None, named: Collection[str] = ()
) -> None:
    """Call it in the transaction that ties the mail to the message. `named` are the Message-IDs that it may quote."""
    await connection.execute(_SHORTEN_LIFE, {"id": id, "message_id": message_id, "named": list(named)})
    if message_id is not None:
        await connection.execute(_SHUT_OUT_ROUTE, {"id": id, "message_id": message_id})
