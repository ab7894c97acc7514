"""From an inbox row to the reports in it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from postroom_core.inbound.json_fields import MAX_ITEMS, MAX_VALUES, TooLargeError, UnreadableEventError
from postroom_core.inbound.parser import PARSERS, Report, read_event

UNREADABLE = "unreadable"
TOO_LARGE = f"with more than {MAX_VALUES:,} JSON values, or {MAX_ITEMS:,} in one list"
NOT_KEPT = "of a kind that is not kept"


@dataclass(slots=True)
class Entry:
    """An inbox row, and what has become of its events in this try."""

    id: int
    kind: str
    provider: str | None
    received_at: datetime
    read_before: bool
    payload: bytes = field(repr=False)
    applied: int = 0
    left_out: Counter[str] = field(default_factory=Counter)

    @property
    def note(self) -> str | None:
        return "; ".join(f"{count} {why}" for why, count in self.left_out.items()) or None


def _why(error: UnreadableEventError) -> str:
    return TOO_LARGE if isinstance(error, TooLargeError) else UNREADABLE


def read_reports(entry: Entry) -> list[Report]:
    """An event that cannot be read is counted, and costs the others nothing."""
    parser = PARSERS.load(entry.kind)()
    try:
        events = parser.split(entry.payload)
    except UnreadableEventError as error:
        entry.left_out[_why(error)] += 1
        return []
    reports = []
    for event in events:
        try:
            found = read_event(parser, event)
        except UnreadableEventError as error:
            entry.left_out[_why(error)] += 1
            continue
        reports += found
        if not found:
            entry.left_out[NOT_KEPT] += 1
    return reports
