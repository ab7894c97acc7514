"""Reads the headers of a received mail that say who wrote it, and which mail it answers."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from pydantic import TypeAdapter

from postroom.addresses import Mailbox, one_line
from postroom.commands import MAX_SUBJECT_LENGTH
from postroom_core.mime.address_lists import read_mailboxes
from postroom_core.mime.lenient_decoding import LenientDecoder
from postroom_core.mime.raw import RawMime

MAX_REFERENCES = 50
# An id is at most as long as a line that holds it may be.
_MESSAGE_ID = re.compile(rb"<[!-;=?-~]{1,900}+>")
_BARE_MESSAGE_ID = re.compile(rb"[!#-'*-;=?A-~]{1,450}+@[!#-'*-;=?A-~]{1,449}+")
_MAX_DATE_LENGTH = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Heading:
    """This is stored as JSON, so never rename a field, and give a new one a default."""

    sender: Mailbox | None = None
    has_one_sender: bool = False
    """False if there is no From, or if another program could read another address from it."""
    to: tuple[Mailbox, ...] = ()
    cc: tuple[Mailbox, ...] = ()
    reply_to: tuple[Mailbox, ...] = ()
    subject: str = ""
    date: datetime | None = None
    rfc_message_id: str | None = None
    in_reply_to: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    """Oldest first. Of a longer list, the first and the latest ones are kept."""
    delivered_to: str | None = None
    """The recipient in the envelope, which no header need name."""


HEADING_JSON = TypeAdapter(Heading)


def read_heading(mime: RawMime, delivered_to: str | None = None) -> Heading:
    decoder = LenientDecoder()
    senders = read_mailboxes(mime.values("from"), decoder, "From")
    to, cc, reply_to = (read_mailboxes(mime.values(key), decoder, key).mailboxes for key in ("to", "cc", "reply-to"))
    references = _ids(mime, "references")
    return Heading(
        sender=next(iter(senders.mailboxes), None),
        has_one_sender=len(senders.mailboxes) == 1 and senders.well_formed,
        to=tuple(to),
        cc=tuple(cc),
        reply_to=tuple(reply_to),
        subject=read_subject(mime),
        date=_date(mime.first("date")),
        rfc_message_id=next(iter(_ids(mime, "message-id")), None),
        in_reply_to=_ids(mime, "in-reply-to")[:MAX_REFERENCES],
        references=references[:1] + references[1:][1 - MAX_REFERENCES :],
        delivered_to=delivered_to and one_line(delivered_to),
    )


def read_subject(mime: RawMime) -> str:
    return one_line(LenientDecoder().header(mime.first("subject"), "Subject")).strip()[:MAX_SUBJECT_LENGTH]


def _ids(mime: RawMime, key: str) -> tuple[str, ...]:
    """Every id gets its angle brackets, which some programs leave out."""
    ids = []
    for value in mime.values(key):
        # A long id may have been folded in the middle.
        bracketed = _MESSAGE_ID.findall(value.translate(None, b" \t"))
        words = value.replace(b",", b" ").split()
        ids += bracketed or [b"<%b>" % word for word in words if _BARE_MESSAGE_ID.fullmatch(word)]
    return tuple(one.decode() for one in ids)


def _date(value: bytes) -> datetime | None:
    """Returns the time in UTC, which is also what a date without a zone is taken to mean."""
    try:
        date = parsedate_to_datetime(value[:_MAX_DATE_LENGTH].decode(errors="replace"))
        return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
    except (ValueError, OverflowError, IndexError):
        return None
