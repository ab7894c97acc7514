"""Reads dates in the forms that spreadsheets and providers write."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser

from postroom_core.suppressions.suppression import SuppressionError

_MAX_LENGTH = 64
_UNIX_TIME = re.compile(r"(\d{10})(?:\d{3}|[.,]\d+)?")
_SPREADSHEET_DAYS = re.compile(r"[3-9]\d{4}(?:[.,]\d+)?")
_SPREADSHEET_DAY_ZERO = datetime.fromisoformat("1899-12-30")
# The parser fills in missing parts from a default. Parsing with two defaults exposes a date without a day or a year.
_DEFAULTS = (datetime.fromisoformat("2004-01-01"), datetime.fromisoformat("2008-03-03"))


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name:
        raise ValueError("a name such as IST stands for several zones")
    return None


def possible_times(cell: str) -> set[datetime]:
    """Returns every time that the cell can mean, such as two for 01/02/2030. They have a zone only if the cell has."""
    if len(cell) > _MAX_LENGTH:
        return set()
    if unix := _UNIX_TIME.fullmatch(cell):
        return {datetime.fromtimestamp(int(unix[1]), UTC)}
    if _SPREADSHEET_DAYS.fullmatch(cell):
        return {_SPREADSHEET_DAY_ZERO + timedelta(days=float(cell.replace(",", ".")))}
    with suppress(ValueError):
        return {datetime.fromisoformat(cell)}
    # Each pair is (day_first, year_first).
    orders = [(True, False), (False, False), (False, True)]
    if re.match(r"\d{4}", cell):
        orders = [(False, True)]
    elif re.match(r"\d\d?\. ?\d\d?\. ?\d{4}", cell):
        orders = [(True, False)]
    found = set()
    for day_first, year_first in orders:
        with suppress(ValueError, ArithmeticError):
            one, other = (
                # To the parser, GMT+2 is two hours behind UTC, as in POSIX. People mean ahead.
                parser.parse(
                    re.sub(r"(?i)(?:GMT|UTC)(?=[+-])", " ", cell),
                    default=default,
                    dayfirst=day_first,
                    yearfirst=year_first,
                    tzinfos=_zone,
                )
                for default in _DEFAULTS
            )
            if one == other:
                found.add(one)
    return found


def read_expiry_cell(cell: str) -> datetime | None:
    """A time without an offset is taken as UTC."""
    if cell.lower() in ("", "never"):
        return None
    found = possible_times(cell)
    if len(found) == 1:
        moment = found.pop()
        with suppress(OverflowError):
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
    problem = "can mean two different days" if found else "is not a date"
    raise SuppressionError(f"the expiry {problem}; write it like 2030-03-14 or 2030-03-14T09:00:00+05:30")
