"""Reads the audit log."""

from datetime import datetime

from pydantic import BaseModel, JsonValue
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.callers import Permission
from postroom_core.admin.operation import reads
from postroom_schema.tables.access import audit_entry


class AuditEntry(BaseModel, frozen=True, from_attributes=True, coerce_numbers_to_str=True):
    id: str
    created_at: datetime
    actor: str
    action: str
    target: str
    detail: dict[str, JsonValue]


async def find_audit_entries(
    connection: AsyncConnection, /, *, before: int | None = None, limit: int, **wanted: str | None
) -> list[AuditEntry]:
    """Returns the newest first. `wanted` may name an actor, an action and a target."""
    query = select(audit_entry).filter_by(**{name: value for name, value in wanted.items() if value is not None})
    if before is not None:
        query = query.where(audit_entry.c.id < before)
    rows = await connection.execute(query.order_by(audit_entry.c.id.desc()).limit(limit))
    return [AuditEntry.model_validate(row) for row in rows]


find = reads(find_audit_entries, Permission.ADMIN, to="read the audit log")
