"""Keeps what an imported suppression hides, so that undoing the import can bring it back.

An address has one row for each scope and reason, which names the source that lasts longest. While that source is an
import, every other source of the same suppression is kept as a standby.
"""

from collections.abc import Sequence

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

KEEP_LONGER_STANDBY = """
    ON CONFLICT (suppression_id, source) DO UPDATE
    SET created_at = excluded.created_at, expires_at = excluded.expires_at, note = excluded.note, stored_at = now()
    WHERE suppression_standby.expires_at < coalesce(excluded.expires_at, 'infinity')
"""

_IMPORT_LOCK = int.from_bytes(b"sup:impt")
_KEEP_REPLACED = text(f"""
    INSERT INTO suppression_standby (suppression_id, source, created_at, expires_at, note)
    SELECT id, source, created_at, expires_at, note FROM suppression WHERE id = ANY (:ids) AND source <> :source
    {KEEP_LONGER_STANDBY}
""")


def import_source(import_id: int) -> str:
    return f"import:{import_id}"


async def keep_replaced(connection: AsyncConnection, ids: Sequence[int], source: str) -> None:
    """Call it before the import that is `source` overwrites these rows."""
    if ids:
        await connection.execute(_KEEP_REPLACED, {"ids": ids, "source": source})


async def hold_off_imports(connection: AsyncConnection) -> None:
    """Call it before recording a choice. A batch of an import then either sees the choice or is seen by it."""
    await connection.execute(text("SELECT pg_advisory_xact_lock_shared(:lock)"), {"lock": _IMPORT_LOCK})


async def hold_off_choices(connection: AsyncConnection) -> None:
    """Call it before a batch of an import or an undo. It also makes those take turns."""
    await connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _IMPORT_LOCK})
