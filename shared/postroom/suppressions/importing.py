"""Importing suppressions from a CSV file of any length."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import BinaryIO

from sqlalchemy import func, select

from postroom.database import Database
from postroom.suppressions.blocklist import add_suppressions
from postroom.suppressions.csv_rows import BadLine, Row, letters, read_rows
from postroom.suppressions.suppression import (
    NewSuppression,
    Scope,
    SuppressionError,
    SuppressionReason,
    checked,
    read_expiry,
)

BATCH = 5000
MAX_LISTED_BAD_LINES = 1000

_WORDS = {
    SuppressionReason.HARD_BOUNCE: "hardbounce hardbounced bounce bounced bounces hard permanent invalid cleaned",
    SuppressionReason.COMPLAINT: "complaint complained complaints spam spamcomplaint spamreport abuse",
    SuppressionReason.UNSUBSCRIBE: "unsubscribe unsubscribed unsubscribes unsub optout optedout",
    SuppressionReason.MANUAL: "manual manualsuppression custom",
}
_REASONS = {word: reason for reason, words in _WORDS.items() for word in words.split()}
_STILL_WANTED = ("subscribed", "active", "enabled", "confirmed", "delivered")
_SCOPES = {scope.lower(): scope for scope in Scope}
# SendGrid's list of bounces gives the server's answer as the reason. A policy or a full mailbox is no hard bounce.
_HARD_REFUSAL = re.compile(r"(?:smtp; ?)?55[013](?![0-9])(?!.*\b5\.(?:7\.|2\.2))", re.IGNORECASE)


@dataclass(slots=True)
class ImportReport:
    added: int = 0
    unchanged: int = 0
    """There already, repeated in the file, or past their expiry."""
    bad: int = 0
    bad_lines: list[BadLine] = field(default_factory=list)
    """The first thousand."""
    reasons: dict[SuppressionReason, int] = field(default_factory=dict)
    """How many good lines had each."""

    @property
    def rows(self) -> int:
        return self.added + self.unchanged + self.bad


@dataclass(frozen=True, slots=True)
class _Defaults:
    source: str
    scope: Scope
    reason: SuppressionReason | None


def _named(row: Row) -> Row:
    """Without a header, a cell must show by itself what it is."""
    columns: dict[str, int] = {}
    if not any("@" in cell for cell in row.cells):
        raise SuppressionError("there is no address on it, and it is not a header with a column named Email or Address")
    for index, cell in enumerate(row.cells):
        word = letters(cell)
        column = "address" if "@" in cell else "reason" if word in _REASONS else "scope" if word in _SCOPES else None
        if cell and (column is None or columns.setdefault(column, index) != index):
            raise SuppressionError(
                "it holds more than an address, a reason and a scope; add a header such as Email,Note"
            )
    return Row(row.line, row.cells, columns)


def _reason(row: Row, default: SuppressionReason | None) -> tuple[SuppressionReason, str]:
    """With the cell's text, where that says more than the reason."""
    cell = row["reason"]
    word = letters(cell)
    # Postmark's word for a recipient's opt-out, and for an operator's entry too.
    if word == "manualsuppression" and letters(row["origin"]) in ("", "recipient"):
        return SuppressionReason.UNSUBSCRIBE, ""
    if word in _REASONS:
        return _REASONS[word], ""
    if word in _STILL_WANTED:
        raise SuppressionError("it says that the address still gets mail; export only those that must not")
    if row["unsubscribed_at"]:
        return SuppressionReason.UNSUBSCRIBE, cell
    if default or not word:
        return default or SuppressionReason.MANUAL, cell
    if _HARD_REFUSAL.match(cell):
        return SuppressionReason.HARD_BOUNCE, cell
    raise SuppressionError(f"the reason is none of {', '.join(SuppressionReason)}; give one for such lines (--reason)")


def _read(row: Row, defaults: _Defaults) -> NewSuppression:
    row = row if row.columns else _named(row)
    scope = _SCOPES.get(letters(row["scope"])) if row["scope"] else defaults.scope
    if scope is None:
        raise SuppressionError(f"the scope is none of {', '.join(Scope)}")
    reason, words = _reason(row, defaults.reason)
    expires_at = None if row["expires_at"].lower() in ("", "never") else read_expiry(row["expires_at"])
    return checked(
        row["address"].removeprefix("mailto:"), scope, reason, defaults.source, row["note"] or words, expires_at
    )


def _read_batch(rows: Iterator[Row | BadLine], defaults: _Defaults) -> list[NewSuppression | BadLine]:
    batch: list[NewSuppression | BadLine] = []
    for row in islice(rows, BATCH):
        try:
            batch.append(row if isinstance(row, BadLine) else _read(row, defaults))
        except SuppressionError as error:
            batch.append(BadLine(row.line, str(error)))
    return batch


async def import_csv(
    database: Database,
    file: BinaryIO,
    *,
    source: str,
    scope: Scope = Scope.ALL,
    reason: SuppressionReason | None = None,
    progress: Callable[[ImportReport], None] = lambda _: None,
) -> ImportReport:
    """Adds the good lines and lists the bad. `scope` and `reason` are for lines that have none of their own.

    Each batch is committed by itself. One long transaction would hold up a bounce for any address in the file, and
    with it the recording of other mail.
    """
    rows, defaults, report = read_rows(file), _Defaults(source, scope, reason), ImportReport()
    try:
        batch = await asyncio.to_thread(_read_batch, rows, defaults)
        while batch:
            # The next one is read while the database writes this one.
            stored = asyncio.create_task(_store(database, batch, report))
            try:
                batch = await asyncio.to_thread(_read_batch, rows, defaults)
            finally:
                await stored
            progress(report)
    except SuppressionError as error:
        kept = f"only the first {report.rows:,} rows were imported, and importing them again does no harm"
        raise SuppressionError(f"{error}; {kept if report.rows else 'nothing was imported'}") from None
    return report


async def _store(database: Database, batch: Sequence[NewSuppression | BadLine], report: ImportReport) -> None:
    bad = [one for one in batch if isinstance(one, BadLine)]
    good = [one for one in batch if isinstance(one, NewSuppression)]
    async with database.transaction() as connection:
        now: datetime = (await connection.execute(select(func.now()))).scalar_one()
        added = await add_suppressions(connection, [one for one in good if not one.expires_at or one.expires_at > now])
    for one in good:
        report.reasons[one.reason] = report.reasons.get(one.reason, 0) + 1
    report.added += added
    report.unchanged += len(good) - added
    report.bad += len(bad)
    report.bad_lines += bad[: MAX_LISTED_BAD_LINES - len(report.bad_lines)]
