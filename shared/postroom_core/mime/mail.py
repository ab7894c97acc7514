"""A rendered mail, as a transport receives it."""

from dataclasses import dataclass
from datetime import datetime

from postroom_core.runtime.addresses import Mailbox


@dataclass(frozen=True, slots=True)
class File:
    """An attachment; with a `content_id` (no angle brackets), an inline part."""

    filename: str
    content_type: str
    content: bytes
    content_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Mail:
    """Everything but `recipients` is the same on every attempt."""

    id: str
    rfc_message_id: str
    date: datetime
    sender: Mailbox
    recipients: tuple[str, ...]
    """The envelope: those addresses in `to`, `cc` and `bcc` that are still owed this mail."""
    to: tuple[Mailbox, ...] = ()
    cc: tuple[Mailbox, ...] = ()
    bcc: tuple[Mailbox, ...] = ()
    reply_to: tuple[Mailbox, ...] = ()
    subject: str
    text: str
    html: str | None = None
    calendar: str | None = None
    """An iCalendar invitation, shown as an alternative to the text."""
    headers: tuple[tuple[str, str], ...] = ()
    """Beyond what the other fields imply: X-Postroom-Id, Auto-Submitted, List-Unsubscribe, the producer's own."""
    files: tuple[File, ...] = ()
    track_opens: bool = False
    track_clicks: bool = False
