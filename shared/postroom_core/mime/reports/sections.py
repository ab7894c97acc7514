"""Separates what a report says itself from the mail that it returns, whose words must never count as the server's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from postroom.results import Refusal
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.html_tokenizer import tokenize, unescape_text
from postroom_core.mime.lenient_decoding import LenientDecoder
from postroom_core.mime.parts import Part, PartReader
from postroom_core.mime.raw import RawMime
from postroom_core.mime.reports.fields import first_value, read_fields
from postroom_core.mime.reports.model import BOUNCE_HEADER

# A report says what it has to say at its start, so these limit the time that a large mail takes.
MAX_PART_BYTES = 256 * 1024
MAX_PARTS_READ = 10
MAX_NOTICE_LENGTH = 64 * 1024

_STATUS_TYPES = ("message/delivery-status", "message/global-delivery-status")
_RECEIPT_TYPES = ("message/disposition-notification", "message/global-disposition-notification")
_RETURNED_TYPES = re.compile(r"(?:message|text)/(?:rfc822|global|partial)(?:-headers?)?")
_FLAGS = re.IGNORECASE | re.MULTILINE
# No notice has these headers. The first one marks the returned mail, in whatever language it is announced.
_TRACE_HEADER = re.compile(
    r"^[> \t]{0,20}(?:(?:x-)?received(?:-spf)?|return-path|dkim-signature|arc-seal|authentication-results"
    rf"|mime-version|{BOUNCE_HEADER}):",
    _FLAGS,
)
_ANNOUNCEMENT = re.compile(
    r"^[^\w\n]{0,80}(?:(?:the )?(?:original|returned|unsent|undelivered|forwarded) (?:message|mail)"
    r"(?: headers?| info)?(?: as| is)?(?: follows| following)?|message headers follow"
    r"|(?:below|this|enclosed|included|attached)[a-z ]{1,20} a copy of [^\n]{0,80}"
    r"|the headers? of the original message[a-z ]{0,20})[^\w\n]{0,80}$",
    _FLAGS,
)
_ECHOED_HEADERS = re.compile(
    r"(?:^[> \t]{0,20}(?:from|to|cc|subject|date|sent|reply-to|message-id) ?:[^\n]*+\n?)++", _FLAGS
)
_FROM = re.compile(r"^[> \t]{0,20}from ?:", _FLAGS)
_ANY_HEADER = re.compile(r"^([ \t]{0,20})[\w-]{2,60}:", re.MULTILINE)
# HTML puts a blank line between one header and the next.
_END_OF_HEADERS = re.compile(r"\n[ \t]*+\n(?![\w-]{2,60}: )")
_QUOTE_MARKS = re.compile(r"^(?: ?>)++ ?", re.MULTILINE)
_BOUNDARY = re.compile(rb'^--([^\s"\\]{1,200}+)[ \t]*+\r?\n(?=content-)', _FLAGS)
_STATUS_START = re.compile(r"\s*+(?:reporting-mta|(?:final|original)-recipient):", re.IGNORECASE)
# DKIM-Signature may list this header's name too. The least length keeps the next name in that list from matching.
_TOKEN = re.compile(rf"{BOUNCE_HEADER} ?:[\s>]{{0,80}}([a-z0-9]{{16,128}})(?![\w-])", re.IGNORECASE)
# Mail programs, Sieve, Exchange's rules and Gmail add these to a mail that they send on from a mailbox.
_PASSED_ON_HEADERS = ("resent-from", "x-sieve-redirected-from", "x-ms-exchange-inbox-rules-loop", "x-forwarded-to")
_LINE_ELEMENTS = frozenset({"br", "p", "div", "tr", "li", "pre", "hr", "blockquote", "h1", "h2", "h3", "h4"})


@dataclass(slots=True)
class Sections:
    notice: str = ""
    """The text for people, without the returned mail."""
    status: str | None = None
    """The fields of RFC 3464, if they have a part of their own."""
    feedback: str | None = None
    """The fields of RFC 5965."""
    receipt: str | None = None
    """The fields of RFC 8098."""
    returned: list[str] = field(default_factory=list)
    """The headers of the returned mail. A report may hold several copies."""

    def returned_header(self, key: str) -> str:
        values = (first_value(read_fields(head), key) for head in self.returned)
        return Decoder().words(next(filter(None, values), ""), key)

    @property
    def passed_on(self) -> bool:
        return any(key in _PASSED_ON_HEADERS for head in self.returned for key, _ in read_fields(head))

    @property
    def tokens(self) -> tuple[str, ...]:
        # A server that quotes a mail may encode it without saying so.
        found = (_TOKEN.search(head.replace("=\n", "")) for head in self.returned)
        return tuple(dict.fromkeys(token[1] for token in found if token))


def read_sections(mail: Part, reader: PartReader) -> Sections:
    sections = Sections()
    for _, part in zip(range(MAX_PARTS_READ), _text_parts(mail, reader), strict=False):
        text, media_type = _text(part), part.media_type
        if media_type in _STATUS_TYPES:
            # After a damaged boundary, the returned mail is in this part too.
            own, returned = _split(text)
            sections.status = f"{sections.status or ''}\n\n{own}"[:MAX_PART_BYTES]
            sections.returned += [_head(returned)] if returned else []
        elif media_type == "message/feedback-report":
            sections.feedback = text
        elif media_type in _RECEIPT_TYPES:
            sections.receipt = text
        elif _is_returned_mail(part):
            sections.returned.append(_head(text))
        elif part is not mail and (part.header("received") or part.header(BOUNCE_HEADER.lower())):
            # The blank line before the returned mail is missing, so its headers have become the part's own.
            sections.returned.append(part.mime.head.decode(errors="replace").replace("\r", ""))
        else:
            _add_text(sections, text)
    return sections


def _is_returned_mail(part: Part) -> bool:
    return bool(_RETURNED_TYPES.fullmatch(part.media_type)) or part.filename(Decoder()).lower().endswith(".eml")


def _add_text(sections: Sections, text: str) -> None:
    own, returned = _split(text)
    # A later text is the same notice as HTML, or the returned mail's body.
    is_first = not sections.notice and not sections.returned
    if is_first:
        sections.notice = _ECHOED_HEADERS.sub("", own).strip("\n")[:MAX_NOTICE_LENGTH] if own.strip() else ""
    elif sections.status is None and _STATUS_START.match(own):
        sections.status = own
    if returned.strip():
        sections.returned.append(_head(returned))
    if is_first and (echo := _ECHOED_HEADERS.findall(own)):
        sections.returned.append("\n".join(line.strip("> \t") for block in echo for line in block.splitlines()))


def _split(text: str) -> tuple[str, str]:
    """Returns the text before the returned mail, and the text from its first header on."""
    end = start = len(text)
    if header := _TRACE_HEADER.search(text):
        end = start = header.start()
    for announcement in _ANNOUNCEMENT.finditer(text, 0, end):
        # Some notices open with such a heading, over a summary of the mail.
        if text[: announcement.start()].strip("\n -=*"):
            end, start = announcement.span()
            break
    first_address = _ECHOED_HEADERS.sub(lambda block: " " * len(block[0]), text[:end]).find("@")
    for block in _ECHOED_HEADERS.finditer(text, 0, end):
        # A few headers before the failure say which mail is meant. After it, they begin the mail itself.
        is_whole = block[0].count("\n") >= 3 and _FROM.search(block[0])
        if (is_whole and 0 <= first_address < block.start()) or (header and block.end() == header.start()):
            end = start = block.start()
            break
    return text[:end], text[start:]


def _head(mail: str) -> str:
    """Returns the headers without the body, which may quote the token of another mail."""
    mail = _QUOTE_MARKS.sub("", mail)
    if not (first := _ANY_HEADER.search(mail)):
        return ""
    mail = re.sub(rf"(?m)^{first[1]}", "", mail[first.start() :]) if first[1] else mail[first.start() :]
    trace = _TRACE_HEADER.search(mail)
    end = _END_OF_HEADERS.search(mail, trace.start() if trace else 0)
    return mail[: end.start() if end else None]


def _text_parts(part: Part, reader: PartReader) -> Iterator[Part]:
    if children := part.children or _lost_parts(part, reader):
        # Some servers write the notice before the first boundary, where no mail program shows it.
        preamble = bytes(part.mime.body[: min(children[0].span[0], MAX_PART_BYTES)]).rpartition(b"\n--")[0]
        if not part.path and b"@" in preamble and b"boundary=" not in preamble:
            yield Part(RawMime((), preamble))
        for child in children:
            yield from _text_parts(child, reader)
    elif part.media_type.startswith(("text/", "message/", "multipart/")) or _is_returned_mail(part):
        yield part


def _lost_parts(part: Part, reader: PartReader) -> list[Part]:
    """Finds the parts of a multipart whose Content-Type is missing, or names the wrong boundary."""
    if not part.media_type.startswith("multipart/") and (part.path or part.media_type != "text/plain"):
        return []
    start = bytes(part.mime.body[:MAX_PART_BYTES])
    boundary = _BOUNDARY.search(start)
    # A boundary after the start of the returned mail is that mail's own.
    if not boundary or _split(start[: boundary.start()].decode("latin-1").replace("\r", ""))[1]:
        return []
    head = b'Content-Type: multipart/mixed; boundary="%b"\r\n' % boundary[1]
    try:
        return reader.read(RawMime.from_head(head, start), part.path).children
    except Refusal:
        # The mail never declared these parts, so their number or depth is no reason to refuse it.
        return []


def _text(part: Part) -> str:
    decoder, body = LenientDecoder(), bytes(part.mime.body[:MAX_PART_BYTES])
    # Some servers copy the returned mail's encoding to a part that is not encoded. Base64 has no colon.
    encoding = "" if part.encoding == "base64" and b":" in body[:200] else part.encoding
    data = b"".join(decoder.content(body, encoding, part.where))
    text = decoder.text(data, part.type_parameter("charset"), part.where).replace("\r", "")
    return _without_markup(text) if part.media_type == "text/html" else text


def _without_markup(html: str) -> str:
    pieces = (
        unescape_text(token.source) if token.kind == "text" else "\n" * (token.name in _LINE_ELEMENTS)
        for token in tokenize(html)
    )
    return "".join(pieces).replace("\xa0", " ")
