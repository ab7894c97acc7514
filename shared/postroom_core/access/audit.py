"""The audit log: who changed something or read a body, and when."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic import BaseModel, JsonValue
from sqlalchemy import insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_schema.tables.access import audit_entry

_AUDIT_EACH = text("""
    INSERT INTO audit_entry (actor, action, target, detail)
    SELECT :actor, :action, unnest(CAST(:targets AS text[])), '{}'
""")


class AuditEntry(BaseModel, frozen=True):
    id: str
    created_at: datetime
    actor: str
    action: str
    target: str
    detail: dict[str, JsonValue]


async def audit(
    connection: AsyncConnection, actor: str, action: str, target: object, detail: Mapping[str, object] | None = None
) -> None:
    """Call it in the transaction that makes the change.

    `action` is `noun.verb` and `target` the noun's id or name. Entries outlive an erasure, so addresses go in masked.
    """
    await connection.execute(
        insert(audit_entry).values(actor=actor, action=action, target=str(target), detail=dict(detail or {}))
    )


async def audit_each(connection: AsyncConnection, actor: str, action: str, targets: Sequence[object]) -> None:
    """An entry for each, so that a bulk action shows in the history of everything that it touched."""
    if targets:
        await connection.execute(_AUDIT_EACH, {"actor": actor, "action": action, "targets": list(map(str, targets))})


async def find_audit_entries(
    connection: AsyncConnection,
    *,
    actor: str | None = None,
    action: str | None = None,
    target: str | None = None,
    before: int | None = None,
    limit: int = 50,
) -> list[AuditEntry]:
    """Newest first. `before` is the last id of the previous page."""
    equal = {"actor": actor, "action": action, "target": target}
    query = select(audit_entry).filter_by(**{name: value for name, value in equal.items() if value is not None})
    if before is not None:
        query = query.where(audit_entry.c.id < before)
    rows = await connection.execute(query.order_by(audit_entry.c.id.desc()).limit(limit))
    return [AuditEntry.model_validate(dict(row) | {"id": str(row["id"])}) for row in rows.mappings()]
