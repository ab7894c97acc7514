"""Writes the audit log, which records who changed something or read a body, and when."""

from collections.abc import Mapping, Sequence

from sqlalchemy import insert, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_schema.tables.access import audit_entry

_AUDIT_EACH = text("""
    INSERT INTO audit_entry (actor, action, target, detail)
    SELECT :actor, :action, unnest(CAST(:targets AS text[])), '{}'
""")


async def audit(
    connection: AsyncConnection, actor: str, action: str, target: object, detail: Mapping[str, object] | None = None
) -> None:
    """Call it in the transaction that makes the change.

    `action` is `noun.verb`, and `target` is the noun's id or name. Mask any address, because entries outlive erasure.
    """
    await connection.execute(
        insert(audit_entry).values(actor=actor, action=action, target=str(target), detail=dict(detail or {}))
    )


async def audit_each(connection: AsyncConnection, actor: str, action: str, targets: Sequence[object]) -> None:
    """Writes an entry for each target, so that a bulk action shows in the history of each."""
    if targets:
        await connection.execute(_AUDIT_EACH, {"actor": actor, "action": action, "targets": list(map(str, targets))})
