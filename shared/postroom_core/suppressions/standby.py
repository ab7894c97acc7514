"""Keeps what an imported suppression hides, so that undoing the import can bring it back.

An address has one row for each scope and reason, which names the source that lasts longest. While that source is an
import, every other source of the same suppression is kept as a standby.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_schema.tables.suppressions import IS_IMPORTED

KEEP_LONGER_STANDBY = """
    ON CONFLICT (suppression_id, source) DO UPDATE
    SET created_at = excluded.created_at, expires_at = excluded.expires_at, note = excluded.note, stored_at = now()
    WHERE suppression_standby.expires_at < coalesce(excluded.expires_at, 'infinity')
"""

_IMPORT_LOCK = int.from_bytes(b"sup:impt")
_KEEP_OUTLASTED = text(f"""
    INSERT INTO suppression_standby (suppression_id, source, note, expires_at)
    SELECT DISTINCT ON (1, 2) suppression.id, new.source, new.note, new.expires_at FROM unnest(
        CAST(:keys AS text[]) COLLATE "C", CAST(:scopes AS text[]), CAST(:reasons AS text[]), CAST(:sources AS text[]),
        CAST(:notes AS text[]), CAST(:expiries AS timestamptz[])
    ) AS new (address_key, scope, reason, source, note, expires_at)
    JOIN suppression USING (address_key, scope, reason)
    WHERE {IS_IMPORTED} AND suppression.source <> new.source ORDER BY 1, 2, new.expires_at DESC NULLS FIRST
    {KEEP_LONGER_STANDBY}
""")
_KEEP_REPLACED = text(f"""
    INSERT INTO suppression_standby (suppression_id, source, created_at, expires_at, note)
    SELECT id, source, created_at, expires_at, note FROM suppression WHERE id = ANY (:ids) AND source <> :source
    {KEEP_LONGER_STANDBY}
""")


def import_source(import_id: int) -> str:
    return f"import:{import_id}"


async def keep_standbys(connection: AsyncConnection, values: Mapping[str, object]) -> None:
    """Follows the insert in `add_suppressions`, with its values. That has locked the rows, so no undo comes between."""
    await connection.execute(_KEEP_OUTLASTED, values)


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
