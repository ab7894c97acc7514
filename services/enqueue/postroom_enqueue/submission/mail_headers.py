"""Reads a submitted mail's headers, and makes the few changes that they need before the mail is relayed."""

import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress

from postroom.addresses import Mailbox, address_key, one_line
from postroom.commands import MAX_SUBJECT_LENGTH, RFC_MESSAGE_ID
from postroom.headers import VENDOR_PREFIXES, header_problems, why_reserved
from postroom.results import Refusal
from postroom_core.intake.decoder import UNREAD_TENANT
from postroom_core.mime.address_lists import AddressList, read_mailboxes, usable_address
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.header_encoding import NO_RECIPIENTS, encode_mailboxes, unfolded
from postroom_core.mime.raw import MAX_HEADER_BYTES, Header, RawMime, is_ascii
from postroom_enqueue.submission.envelope import Envelope

_OPTION_HEADERS = {
    "x-postroom-category": "category",
    "x-postroom-idempotency-key": "idempotency_key",
    "x-postroom-tenant": "tenant",
    "x-postroom-track-replies": "track_replies",
}
# A mail that has been through Postroom before may have these.
_OWN_HEADERS = ("x-postroom-id", "x-postroom-bounce", "x-postroom-original-to")
# Some servers send bounces to Return-Path or Errors-To, which would bypass the rules for the envelope's sender.
_REMOVED = ("bcc", "resent-bcc", "return-path", "errors-to")
# A command may not set these, but an application that sends over SMTP may.
_SENDERS_OWN = ("List-Unsubscribe", "List-Unsubscribe-Post", "Auto-Submitted")
_MESSAGE_ID = re.compile(RFC_MESSAGE_ID)
_FIRST_BLANK_LINE = re.compile(rb"(?:\A|\n)\r?\n")
_MUST_NOT_BE_TEXT = re.compile(rb"^(?:bcc|resent-bcc|x-postroom-[\w-]++):", re.IGNORECASE | re.MULTILINE)
_TENANT = re.compile(rb"^x-postroom-tenant:[ \t]*+([^\r\n]{0,200})", re.IGNORECASE | re.MULTILINE)


def tenant_of_refused(data: bytes) -> str | None:
    """Looks for the tenant of a mail that cannot be taken apart. None means that it names none."""
    blank_line = _FIRST_BLANK_LINE.search(data, 0, MAX_HEADER_BYTES)
    names = set(_TENANT.findall(data, 0, blank_line.end() if blank_line else MAX_HEADER_BYTES))
    if len(names) == 1:
        return str(names.pop().strip(), "latin-1")
    return UNREAD_TENANT if names or not blank_line else None


def split_submitted(data: bytes) -> RawMime:
    """Declares what a reader would otherwise misread, and refuses a mail whose Bcc would be shown as text."""
    mime = RawMime.split(memoryview(data)[len(BOM_UTF8) :] if data.startswith(BOM_UTF8) else data)
    blank_line = _FIRST_BLANK_LINE.search(data, 0, MAX_HEADER_BYTES)
    if _MUST_NOT_BE_TEXT.search(
        data, len(data) - len(mime.body), blank_line.start() if blank_line else MAX_HEADER_BYTES
    ):
        problem = "a line that is no header comes before Bcc or an X-Postroom header, so that would be shown as text"
        raise Refusal.because("invalid_header", None, problem)
    # Text without a Content-Type would be read as ASCII, and a Content-Type counts only with a MIME-Version.
    if not mime.values("content-type") and not is_ascii(mime.body):
        with suppress(UnicodeError):
            str(mime.body, "utf-8")
            declared = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Transfer-Encoding", "8bit")]
            mime = mime.with_missing(declared)
    return mime.with_missing([("MIME-Version", "1.0")]) if mime.values("content-type") else mime


class MailHeaders:
    """`mime` is the mail as it is relayed. Whatever a vendor that takes fields would lose is noted in `decoder`."""

    def __init__(self, mime: RawMime, envelope: Envelope, decoder: Decoder) -> None:
        self.mime = mime
        self._decoder = decoder
        self.options = self._read_options()
        steering = [one.key for one in mime.headers if one.key.startswith(("x-postroom-", *VENDOR_PREFIXES))]
        self.mime = mime.without({*_REMOVED, *steering})
        self.authors = self._read_authors(envelope)
        self.senders = self._read_senders("Sender").mailboxes
        self.resenders = {name: self._read_senders(name).mailboxes for name in ("Resent-From", "Resent-Sender")}
        self.reply_to = self._read_addresses("Reply-To").mailboxes
        self.cc = self._read_addresses("Cc").mailboxes
        self.to = self._read_to(envelope)
        self.subject = self._read_subject()
        self.message_id = self._read_message_id()

    def _texts(self, name: str) -> list[str]:
        values = dict.fromkeys(self.mime.values(name.lower()))
        return [one_line(self._decoder.header(value, name)).strip() for value in values]

    def _read_options(self) -> dict[str, str]:
        options: dict[str, str] = {}
        for header in self.mime.headers:
            if header.key in _OPTION_HEADERS:
                decoder = Decoder()
                value = one_line(decoder.header(header.value, header.name))
                if decoder.problems:
                    raise Refusal(decoder.problems)
                if value and options.setdefault(_OPTION_HEADERS[header.key], value) != value:
                    raise Refusal.because("invalid_header", header.name, "is given twice, with different values")
            elif header.key.startswith("x-postroom-") and header.key not in _OWN_HEADERS:
                problem = (
                    "is not known; there are X-Postroom-Category, X-Postroom-Idempotency-Key, X-Postroom-Tenant "
                    "and X-Postroom-Track-Replies"
                )
                raise Refusal.because("unknown_header", header.name[:76], problem)
        return options

    def _read_addresses(self, name: str) -> AddressList:
        """Rewrites a header that is not well formed, so that every reader finds exactly the addresses that we did."""
        found = read_mailboxes(self.mime.values(name.lower()), self._decoder, name)
        if not found.well_formed:
            self._write_addresses(name, found.mailboxes)
        return found

    def _read_senders(self, name: str) -> AddressList:
        """Also rewrites a header that has only a group's name, which a reader could be shown as the sender."""
        found = self._read_addresses(name)
        if not all(read_mailboxes([value], Decoder(), name).mailboxes for value in self.mime.values(name.lower())):
            self._write_addresses(name, found.mailboxes)
        return found

    def _write_addresses(self, name: str, mailboxes: Sequence[Mailbox]) -> None:
        self.mime = self.mime.without({name.lower()})
        if mailboxes or name == "To":
            self.mime = self.mime.with_headers([(name, encode_mailboxes(mailboxes) or NO_RECIPIENTS)])

    def _read_authors(self, envelope: Envelope) -> list[Mailbox]:
        """It is empty if the envelope has no usable sender either. The provider's default sender is used then."""
        found = self._read_senders("From")
        if not found.mailboxes:
            address = usable_address(envelope.sender)
            found.mailboxes = [Mailbox(address, found.name)] if address else []
            self._write_addresses("From", found.mailboxes)
        if len({address_key(author.address) for author in found.mailboxes}) > 1:
            self._decoder.note("cannot_reassemble", "From", "holds more than one address")
        return found.mailboxes

    def _read_to(self, envelope: Envelope) -> list[Mailbox]:
        found = self._read_addresses("To")
        # If the envelope has several recipients, some may be blind copies, which must not be shown.
        if not (found.mailboxes or found.well_formed or self.cc) and len(envelope.recipients) == 1:
            found.mailboxes = [Mailbox(envelope.recipients[0], found.name)]
            self._write_addresses("To", found.mailboxes)
        return found.mailboxes

    def _read_subject(self) -> str:
        subject, *others = self._texts("Subject") or [""]
        if others:
            self._decoder.note("invalid_header", "Subject", "is given twice, with different values")
        if len(subject) > MAX_SUBJECT_LENGTH:
            self._decoder.note("invalid_header", "Subject", f"is longer than {MAX_SUBJECT_LENGTH:,} characters")
        return subject[:MAX_SUBJECT_LENGTH]

    def _read_message_id(self) -> str:
        """Removes a header that holds no id in angle brackets, so that the mail is given one."""
        written = one_line(next(iter(self.mime.values("message-id")), b"").decode(errors="replace"))
        if bracketed := _MESSAGE_ID.search(written):
            return bracketed[0]
        self.mime = self.mime.without({"message-id"})
        return f"<{written}>" if "@" in written else written

    def custom(self) -> dict[str, str]:
        """Returns the headers that a command could have set. It holds each name once, so repeated ones are joined."""
        groups: dict[str, list[Header]] = {}
        for header in self.mime.headers:
            if why_reserved(header.key) is None:
                groups.setdefault(header.key, []).append(header)
        headers = {}
        for key, group in groups.items():
            # A reason must not quote the header's name, which could be a line of text that looks like a header.
            texts = (self._decoder.header(value, "a header") for value in dict.fromkeys(one.value for one in group))
            values = [one_line(text).strip() for text in texts]
            if key in ("references", "in-reply-to"):
                # Ids may be written without a space between them, and a line can be folded only at one.
                values = [" ".join(" ".join(values).replace("><", "> <").split())]
            headers[group[0].name] = ", ".join(filter(None, values))
        headers = {name: value for name, value in headers.items() if value}
        for problem in header_problems(headers):
            self._decoder.note(problem.code, "headers" if problem.field == "headers" else "a header", problem.message)
        return headers

    def senders_own(self) -> list[tuple[str, str]]:
        """Returns the headers that a command may not set, but that a vendor that takes fields is given too."""
        headers = [(name, ", ".join(self._texts(name))) for name in _SENDERS_OWN]
        headers.append(("Sender", unfolded(encode_mailboxes(self.senders[:1]))))
        return [(name, value) for name, value in headers if value]
