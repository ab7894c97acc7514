"""A rendered mail, as a transport receives it."""

import mimetypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from postroom.addresses import Mailbox
from postroom_core.mime.raw import RawMime

# This table ignores the machine's own mime.types, so that every replica guesses the same type for a file name.
KNOWN_TYPES = mimetypes.MimeTypes(filenames=())


@dataclass(frozen=True, slots=True)
class File:
    """An attachment, or an inline part if it has a `content_id`. The id has no angle brackets."""

    filename: str
    content_type: str
    content: bytes
    content_id: str | None = None


@dataclass(frozen=True, slots=True)
class FileLabel:
    """A file without its content."""

    filename: str
    content_type: str
    content_id: str | None = None


@dataclass(frozen=True, slots=True)
class Submitted:
    """The bytes of a mail that was submitted over SMTP."""

    mime: RawMime
    stated: Sequence[tuple[str, str]]
    """The mail's `encoded_headers` as it was stored. Comparing them shows which fields have been changed since."""
    smtputf8: bool = False
    """Whether the client declared SMTPUTF8."""


@dataclass(frozen=True, slots=True)
class RecipientCopy:
    """The ways in which one recipient's copy of a mail differs from the others."""

    bounce_token: str | None = None
    bounce_address: str | None = None
    """It takes the place of the mail's envelope sender."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Mail:
    """Everything but `recipients` and their bounce tokens is the same on every attempt."""

    id: str
    rfc_message_id: str
    date: datetime
    sender: Mailbox
    recipients: tuple[str, ...]
    """The envelope: the addresses that this mail has not yet been sent to."""
    to: tuple[Mailbox, ...] = ()
    cc: tuple[Mailbox, ...] = ()
    bcc: tuple[Mailbox, ...] = ()
    reply_to: tuple[Mailbox, ...] = ()
    subject: str
    text: str
    html: str | None = None
    calendar: str | None = None
    """An iCalendar invitation, which is sent as an alternative to the text."""
    headers: tuple[tuple[str, str], ...] = ()
    """Further headers, such as X-Postroom-Id, Auto-Submitted, List-Unsubscribe and the producer's own."""
    files: Sequence[File] = ()
    track_opens: bool = False
    track_clicks: bool = False
    forbid_tracking: bool = False
    """True for SECURITY, classified and signed mail. The transport must then switch off any tracking by its vendor."""
    envelope_sender: str | None = None
    """The address for bounces, if a submitted mail has one besides `sender`. It is empty if it wants no bounces."""
    copies: Mapping[str, RecipientCopy] = field(default_factory=dict, hash=False)
    """By recipient, if each gets an SMTP transaction of their own. It is empty for a kind from another package."""
    submitted: Submitted | None = None
    """If this is set, `build_mime` relays it, and ignores `text`, `html`, `calendar` and `files`."""
