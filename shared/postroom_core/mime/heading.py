"""Reads the headers of a received mail that say who wrote it, and which mail it answers."""

import re
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime

from pydantic import TypeAdapter

from postroom.addresses import Mailbox, one_line
from postroom_core.mime.address_lists import read_mailboxes
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.raw import RawMime

MAX_REFERENCES = 50
MAX_SUBJECT_LENGTH = 2000
# An id is at most as long as a line that holds it may be.
_MESSAGE_ID = re.compile(rb"<[!-;=?-~]{1,900}+>")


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
    decoder = Decoder()
    senders = read_mailboxes(mime.values("from"), decoder, "From")
    to, cc, reply_to = (read_mailboxes(mime.values(key), decoder, key).mailboxes for key in ("to", "cc", "reply-to"))
    references = _ids(mime, "references")
    return Heading(
        sender=next(iter(senders.mailboxes), None),
        has_one_sender=len(senders.mailboxes) == 1 and senders.well_formed,
        to=tuple(to),
        cc=tuple(cc),
        reply_to=tuple(reply_to),
        subject=one_line(decoder.header(_first(mime, "subject"), "Subject")).strip()[:MAX_SUBJECT_LENGTH],
        date=_date(_first(mime, "date")),
        rfc_message_id=next(iter(_ids(mime, "message-id")), None),
        in_reply_to=_ids(mime, "in-reply-to")[:MAX_REFERENCES],
        references=references[:1] + references[1:][1 - MAX_REFERENCES :],
        delivered_to=delivered_to,
    )


def _first(mime: RawMime, key: str) -> bytes:
    return next(iter(mime.values(key)), b"")


def _ids(mime: RawMime, key: str) -> tuple[str, ...]:
    return tuple(found.decode() for value in mime.values(key) for found in _MESSAGE_ID.findall(value))


def _date(value: bytes) -> datetime | None:
    try:
        return parsedate_to_datetime(value.decode())
    except (ValueError, OverflowError):
        return None
