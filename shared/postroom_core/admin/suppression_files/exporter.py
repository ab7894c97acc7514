"""Exports suppressions as a CSV file that is safe to open in a spreadsheet, and that imports again unchanged."""

import csv
import io
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime

from sqlalchemy import text

from postroom_core.runtime.database import Database
from postroom_schema.tables.suppressions import IN_FORCE

PAGE = 5000
COLUMNS = ("address", "scope", "reason", "source", "note", "created_at", "expires_at")
# A cell that starts with one of these is run as a formula; a leading apostrophe makes it text.
_NEEDS_GUARD = ("=", "+", "-", "@", "'")

_PAGE = text(f"""
    SELECT id, address_key, {", ".join(COLUMNS[1:])} FROM suppression
    WHERE id > :after AND strpos(address_key, '@') > 0 AND {IN_FORCE} ORDER BY id LIMIT {PAGE}
""")


def _guarded(value: str | datetime | None) -> str:
    cell = value.isoformat(timespec="seconds") if isinstance(value, datetime) else value or ""
    return f"'{cell}" if cell.startswith(_NEEDS_GUARD) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(_NEEDS_GUARD, 1) else cell


def _lines(rows: Iterable[Sequence[str | datetime | None]]) -> str:
    lines = io.StringIO()
    # Every cell is quoted, or a spreadsheet that splits at semicolons would start a new cell inside a note.
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(map(_guarded, row) for row in rows)
    return lines.getvalue()


async def export_csv(database: Database) -> AsyncIterator[str]:
    """Writes a line for each suppression in force, except those of erased people. A slow reader holds no connection."""
    header, after = ",".join(COLUMNS) + "\r\n", 0
    while True:
        async with database.autocommit() as connection:
            rows = (await connection.execute(_PAGE, {"after": after})).all()
        yield header + _lines(row[1:] for row in rows)
        if len(rows) < PAGE:
            return
        header, after = "", rows[-1].id
