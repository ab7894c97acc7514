"""From an inbox row to the reports in it."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from postroom_inbox_processor.parsers import mailgun, postmark, resend, sendgrid, ses
from postroom_inbox_processor.parsers.fields import Fields, UnreadableError
from postroom_inbox_processor.report import Report

_PARSERS = {
    "ses": ses.parse,
    "postmark": postmark.parse,
    "sendgrid": sendgrid.parse,
    "mailgun": mailgun.parse,
    "resend": resend.parse,
}

UNREADABLE = "unreadable"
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


def read_reports(entry: Entry) -> list[Report]:
    """An event that cannot be read is counted, and costs the others nothing."""
    try:
        events = Fields.parse(entry.payload).each
    except UnreadableError:
        entry.left_out[UNREADABLE] += 1
        return []
    reports = []
    for event in events:
        try:
            found = _PARSERS[entry.kind](event)
        except UnreadableError:
            entry.left_out[UNREADABLE] += 1
            continue
        reports += found
        if not found:
            entry.left_out[NOT_KEPT] += 1
    return reports
