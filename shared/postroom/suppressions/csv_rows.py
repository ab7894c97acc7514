"""Finds the table in a CSV file as a spreadsheet or a provider saved it."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import BinaryIO

from postroom.suppressions.exporting import unguarded
from postroom.suppressions.suppression import SuppressionError

MAX_LINE_LENGTH = 100_000
MAX_LINES = 20_000_000
HEADER_WITHIN_LINES = 50
_SEPARATORS = ",;\t|"

# Each column's headings, the best first: next to an Email column, Address is a postal one.
_HEADINGS = {
    "address": ("email", "emailaddress", "emails", "emailaddresses", "recipientemail", "recipient", "mail", "address"),
    "reason": ("reason", "suppressionreason", "suppressiontype", "type", "status"),
    "scope": ("scope", "category"),
    "expires_at": ("expiresat", "expires", "expiry", "expirydate", "expiration", "expirationdate", "until"),
    "note": ("note", "notes", "comment", "description", "error"),
    "origin": ("origin",),
    "unsubscribed_at": ("unsubtime", "unsubscribedat", "unsubscribedon", "unsubscribedate"),
}


@dataclass(frozen=True, slots=True)
class BadLine:
    line: int
    problem: str


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: Sequence[str]
    columns: Mapping[str, int] | None
    """None in a file without a header."""

    def __getitem__(self, column: str) -> str:
        index = self.columns.get(column) if self.columns else None
        return self.cells[index] if index is not None and index < len(self.cells) else ""


def letters(text: str) -> str:
    """`E-mail Address` and `hard_bounce` as they are compared."""
    return re.sub(r"[\W_]", "", text).lower()


def _lines(file: BinaryIO) -> Iterator[str]:
    text = io.TextIOWrapper(file, encoding="utf-8-sig")
    for _ in range(MAX_LINES + 1):
        try:
            line = text.readline(MAX_LINE_LENGTH + 1)
        except UnicodeDecodeError:
            raise SuppressionError('the file is not UTF-8 text; save it as "CSV UTF-8"') from None
        if not line:
            return
        if len(line) > MAX_LINE_LENGTH:
            raise SuppressionError(f"the file has a line of more than {MAX_LINE_LENGTH:,} characters")
        yield line
    raise SuppressionError(f"the file has more than {MAX_LINES:,} lines; split it")


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _columns(cells: Sequence[str]) -> dict[str, int]:
    names = [letters(cell) for cell in cells]
    columns = {}
    for column, headings in _HEADINGS.items():
        if heading := next((heading for heading in headings if heading in names), None):
            columns[column] = names.index(heading)
    return columns


def _find_header(head: Sequence[str]) -> tuple[int, str, dict[str, int] | None]:
    """The header's line number (0 if there is none), the separator and the columns."""
    for number, line in enumerate(head, 1):
        separator = max(_SEPARATORS, key=lambda separator: len(_split(line, separator)))
        if "@" not in line and "address" in (columns := _columns(cells := _split(line, separator))):
            names = [letters(cell) for cell in cells]
            if repeated := [column for column, index in columns.items() if names.count(names[index]) > 1]:
                raise SuppressionError(f"line {number}: the header has two columns for the {repeated[0]}")
            return number, separator, columns
    return 0, max(_SEPARATORS, key="".join(head).count), None


def read_rows(file: BinaryIO) -> Iterator[Row | BadLine]:
    """Raises SuppressionError where the rest of the file cannot be trusted."""
    lines = _lines(file)
    head = list(islice(lines, HEADER_WITHIN_LINES))
    if len(head) < HEADER_WITHIN_LINES and not "".join(head).strip():
        raise SuppressionError("the file is empty")
    header_line, separator, columns = _find_header(head)
    for number, line in enumerate(head[:header_line], 1):
        if "@" in line:
            yield BadLine(number, f"it is above the header on line {header_line}")
    reader = csv.reader(chain(head[header_line:], lines), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        number = header_line + reader.line_num + 1
        try:
            cells = [unguarded(cell.strip()) for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            if header_line + reader.line_num > number:
                raise SuppressionError(
                    f"line {number}: a quotation mark is not closed, and takes in the lines below"
                ) from None
            yield BadLine(number, "a quotation mark is out of place")
            continue
        # Lists that were pasted together repeat their header.
        repeats_header = columns and not any("@" in cell for cell in cells) and _columns(cells) == columns
        if any(cells) and not repeats_header:
            yield Row(number, cells, columns)
