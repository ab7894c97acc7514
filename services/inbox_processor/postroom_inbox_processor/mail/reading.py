"""Works out all that follows from a received mail's bytes alone. It runs in a worker process."""

import re
from dataclasses import dataclass, replace
from itertools import islice

from postroom.addresses import address_key
from postroom.results import Refusal
from postroom_core.inbound.arrivals import Envelope
from postroom_core.inbound.statuses import InboundReason
from postroom_core.mime.address_lists import read_mailboxes
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.heading import Heading, read_heading
from postroom_core.mime.raw import RawMime
from postroom_core.mime.reports.model import MailKind, MailReport
from postroom_core.mime.reports.reader import read_report
from postroom_inbox_processor.mail.checks import SenderCheck, check_sender, is_spam

MAX_ADDRESSES = 100
_MAX_QUOTED_IDS = 100
_QUOTED_ID = re.compile(rb"(?i)message-id:\s{0,20}+(<[!-;=?-~]{1,998}+>)")
_DELIVERY_HEADERS = ("x-original-to", "envelope-to", "delivered-to")


@dataclass(frozen=True, slots=True)
class Reading:
    envelope: Envelope
    heading: Heading
    addressed_to: tuple[str, ...] = ()
    """The recipients that the headers name, starting with those that the delivering server wrote."""
    report: MailReport = MailReport(MailKind.MAIL)  # noqa: RUF009
    sender_check: SenderCheck = SenderCheck.UNCHECKED
    spam: bool = False
    quoted_ids: tuple[str, ...] = ()
    """The Message-IDs of the mail that it answers, returns or has attached."""
    problem: InboundReason | None = None

    @property
    def sender_key(self) -> str | None:
        return address_key(self.heading.sender.address) if self.heading.sender else None


def unreadable(envelope: Envelope) -> Reading:
    return Reading(envelope, Heading(delivered_to=envelope.recipient), problem=_problem(envelope))


def read_mail(raw: bytes, envelope: Envelope) -> Reading:
    try:
        mime = RawMime.split(raw)
    except Refusal:
        return unreadable(envelope)
    # Only the topmost header of each name is from the last server.
    topmost = [value for key in _DELIVERY_HEADERS for value in mime.values(key)[:1]]
    delivered = read_mailboxes(topmost, Decoder(), "Delivered-To").mailboxes
    heading = read_heading(mime, envelope.recipient or next((one.address for one in delivered), None))
    domain = heading.sender.domain if heading.sender else ""
    returned = (found[1].decode() for found in islice(_QUOTED_ID.finditer(raw), _MAX_QUOTED_IDS))
    reading = Reading(
        envelope,
        heading,
        tuple(one.address for one in (*delivered, *heading.to, *heading.cc))[:MAX_ADDRESSES],
        sender_check=check_sender(mime, domain.lower(), envelope.authserv_id, envelope.checks),
        quoted_ids=(*heading.in_reply_to, *returned),
        spam=is_spam(mime, envelope.checks),
    )
    if envelope.problem or not mime.headers:
        return replace(reading, problem=_problem(envelope))
    try:
        return replace(reading, report=read_report(raw, null_sender=envelope.sender == ""))
    except Refusal:
        return replace(reading, problem=InboundReason.UNREADABLE)


def _problem(envelope: Envelope) -> InboundReason:
    return InboundReason.TOO_LARGE if envelope.problem == InboundReason.TOO_LARGE else InboundReason.UNREADABLE
