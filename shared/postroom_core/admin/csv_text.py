"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import datetime

# A cell that starts with one of these is run as a formula; a leading apostrophe makes it text.
_NEEDS_GUARD = ("=", "+", "-", "@", "'")


def _guarded(value: str | datetime | None) -> str:
    cell = value.isoformat(timespec="seconds") if isinstance(value, datetime) else value or ""
    return f"'{cell}" if cell.startswith(_NEEDS_GUARD) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(_NEEDS_GUARD, 1) else cell


def csv_lines(rows: Iterable[Sequence[str | datetime | None]]) -> str:
    lines = io.StringIO()
    # Every cell is quoted, or a spreadsheet that splits at semicolons would start a new cell inside a note.
    csv.writer(lines, quoting=csv.QUOTE_ALL).writerows(map(_guarded, row) for row in rows)
    return lines.getvalue()
