"""An entry of the webhook inbox while it is being processed, and the reports in it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from postroom.inbound import InboundStatus
from postroom_core.inbound.json_fields import MAX_ITEMS, MAX_VALUES, TooLargeError, UnreadableEventError
from postroom_core.inbound.parser import PARSERS, Report, read_event
from postroom_core.inbound.statuses import InboundReason

UNREADABLE = "unreadable"
TOO_LARGE = f"with more than {MAX_VALUES:,} JSON values, or {MAX_ITEMS:,} in one list"
NOT_KEPT = "of a kind that is not kept"


@dataclass(slots=True)
class Entry:
    """A decrypted entry. It counts how many of its events this try has applied, and why it left the others out."""

    id: int
    kind: str
    provider: str | None
    received_at: datetime
    processed_before: bool
    payload: bytes = field(repr=False)
    applied: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    decision: tuple[InboundStatus, InboundReason | None] | None = None
    """What this try made of a received mail that is no verified report."""
    has_result: bool = True
    """False if there was nothing left to do, so that an earlier try's result stands."""

    def leave_out(self, error: UnreadableEventError) -> None:
        self.left_out[TOO_LARGE if isinstance(error, TooLargeError) else UNREADABLE] += 1

    @property
    def note(self) -> str | None:
        return "; ".join(f"{count} {why}" for why, count in self.left_out.items()) or None


def read_reports(entry: Entry) -> list[Report]:
    """An event that cannot be read is counted and skipped, and the others are still returned."""
    parser = PARSERS.load(entry.kind)()
    try:
        events = parser.split(entry.payload)
    except UnreadableEventError as error:
        entry.leave_out(error)
        return []
    reports = []
    for event in events:
        try:
            found = read_event(parser, event)
        except UnreadableEventError as error:
            entry.leave_out(error)
            continue
        reports += found
        if not found:
            entry.left_out[NOT_KEPT] += 1
    return reports
