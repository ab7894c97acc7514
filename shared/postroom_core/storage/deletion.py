"""What every deletion of a message or of its body has to do."""

from collections.abc import Sequence

from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.attachments.store import AttachmentStore


def deleting_commands(ids: str) -> TextClause:
    """Deletes the messages or notifications whose ids the query gives, and starts the clock on their keys."""
    return text(f"""
        WITH gone AS (DELETE FROM delivery WHERE id = ANY (ARRAY({ids})) RETURNING id), released AS (
            UPDATE idempotency_key SET released_at = now() WHERE message_id = ANY (ARRAY(TABLE gone))
        )
        SELECT id FROM gone
    """)


_DELETE_DELIVERIES = deleting_commands("SELECT unnest(CAST(:ids AS bigint[]))")
_DELETE_CONTENTS = text("DELETE FROM email_content WHERE message_id = ANY (:ids)")
_DELETE_PAYLOADS = text("UPDATE email_webhook_inbox SET sealed_payload = NULL WHERE id = ANY (:ids)")


async def delete_deliveries(connection: AsyncConnection, ids: Sequence[int]) -> None:
    """With all that hangs on them."""
    await connection.execute(_DELETE_DELIVERIES, {"ids": ids})


async def delete_bodies(attachments: AttachmentStore, connection: AsyncConnection, ids: Sequence[int]) -> None:
    """Hold the deliveries' locks and see that they are final: mail that waits without a body could never go."""
    await connection.execute(_DELETE_CONTENTS, {"ids": ids})
    await attachments.delete(connection, ids)


async def delete_payloads(connection: AsyncConnection, ids: Sequence[int]) -> None:
    await connection.execute(_DELETE_PAYLOADS, {"ids": ids})
