"""Gives the MIME message for a mail.

This is written by hand because Python's `email` package is many times slower, and corrupts several kinds of header.
"""

import re
from binascii import b2a_qp, crc32
from collections.abc import Sequence
from contextlib import suppress
from email.utils import format_datetime
from enum import Enum, auto

from postroom.results import Refusal
from postroom_core.mime.header_encoding import (
    NO_RECIPIENTS,
    encode_mailbox,
    encode_mailboxes,
    encode_parameter,
    encode_subject,
    encode_value,
)
from postroom_core.mime.mail import File, Mail, Submitted
from postroom_core.mime.raw import RawMime
from postroom_core.mime.recoding import base64_blocks, encode_base64, fit_for_smtp, is_fit_for_smtp, with_ascii_headers

# SMTP allows 998 characters in a line, and may add a dot at its start.
_MAX_LINE_LENGTH = 990
_CALENDAR_METHOD = re.compile(r"^METHOD:([A-Za-z-]+)", re.MULTILINE | re.IGNORECASE)

# A part is kept as a list of pieces until the end, so that a large file is copied only once.
_Pieces = list[bytes]


class Accepts(Enum):
    """The bytes that a server is known to take."""

    ASCII = auto()
    EIGHT_BIT_BODY = auto()
    ANYTHING = auto()


def build_mime(mail: Mail, accepts: Accepts | None = None) -> bytes:
    """The same mail always gives the same bytes, and they have no Bcc.

    A submitted mail is relayed. It is encoded only as far as `accepts` demands, and `Refusal` is raised if that would
    damage it. Any other mail is 7-bit, unless an address is not ASCII or `accepts` lets an attached mail stay 8-bit.
    With every kind of part, its structure is mixed(alternative(text, related(html, images), calendar), attachments).
    """
    if mail.submitted:
        return bytes(_relayed(mail, mail.submitted, accepts))
    seven_bit = accepts in (None, Accepts.ASCII)
    body = build_body(mail.rfc_message_id, mail.text, mail.html, mail.files, mail.calendar, seven_bit=seven_bit)
    head = "".join([f"{name}: {value}\r\n" for name, value in encoded_headers(mail)]) + "MIME-Version: 1.0\r\n"
    return b"".join([head.encode(), *body])


def build_body(
    seed: str, text: str | None, html: str | None, files: Sequence[File], calendar: str | None, *, seven_bit: bool
) -> list[bytes]:
    """Returns the pieces of a mail from its Content-Type on. The boundaries are derived from `seed`."""
    # Neither quoted-printable nor base64 can contain `=_`, and unencoded parts are searched for the boundary.
    boundary = b"=_%08x" % crc32(seed.encode())
    while any(boundary in file.content for file in files if _is_message(file)):
        boundary = b"=_%08x" % crc32(boundary)
    inline = [file for file in files if file.content_id and html]
    attached = [file for file in files if not (file.content_id and html)]
    alternatives = [] if text is None else [_text_part("text/plain", text, boundary)]
    if html:
        page = _text_part("text/html", html, boundary)
        if inline:
            images = [_file_part(file, "inline", seven_bit) for file in inline]
            page = _multipart(b'related; type="text/html"', boundary + b"r", [page, *images])
        alternatives.append(page)
    if calendar:
        alternatives.append(_text_part(calendar_type(calendar), calendar, boundary))
    body = _multipart(b"alternative", boundary + b"a", alternatives)
    if attached:
        attachments = [_file_part(file, "attachment", seven_bit) for file in attached]
        body = _multipart(b"mixed", boundary + b"m", [body, *attachments])
    return body


def _relayed(mail: Mail, submitted: Submitted, accepts: Accepts | None) -> RawMime:
    """A header keeps its bytes unless its field of `mail` was changed, as by a redirect or by the transport."""
    headers = encoded_headers(mail)
    changed = {name.lower() for name, _ in set(headers).symmetric_difference(submitted.stated)}
    if changed & {"to", "cc"}:
        # Someone whom both headers name is only in `mail.to`, and must not stay behind in Cc.
        changed |= {"to", "cc"}
    mime = submitted.mime.without(changed).with_headers(one for one in headers if one[0].lower() in changed)
    if accepts is Accepts.ASCII:
        return fit_for_smtp(mime, seven_bit=True)
    return with_ascii_headers(mime) if accepts is Accepts.EIGHT_BIT_BODY else mime


def calendar_type(calendar: str) -> str:
    """Mail programs offer Accept and Decline only when the media type repeats the calendar's method."""
    method = _CALENDAR_METHOD.search(calendar)
    return f"text/calendar; method={method[1].upper()}" if method else "text/calendar"


def encoded_headers(mail: Mail) -> list[tuple[str, str]]:
    headers = [("From", encode_mailbox(mail.sender)), ("To", encode_mailboxes(mail.to) or NO_RECIPIENTS)]
    if mail.cc:
        headers.append(("Cc", encode_mailboxes(mail.cc)))
    if mail.reply_to:
        headers.append(("Reply-To", encode_mailboxes(mail.reply_to)))
    return [
        *headers,
        ("Subject", encode_subject(mail.subject)),
        ("Date", format_datetime(mail.date)),
        ("Message-ID", mail.rfc_message_id),
        *((name, encode_value(value)) for name, value in mail.headers),
    ]


def _multipart(subtype: bytes, boundary: bytes, parts: Sequence[_Pieces]) -> _Pieces:
    pieces = [b'Content-Type: multipart/%b;\r\n boundary="%b"\r\n' % (subtype, boundary)]
    if not all(piece.isascii() for part in parts for piece in part):
        pieces.append(b"Content-Transfer-Encoding: 8bit\r\n")
    for part in parts:
        pieces += [b"\r\n--%b\r\n" % boundary, *part]
    return [*pieces, b"\r\n--%b--\r\n" % boundary]


def _text_part(media_type: str, text: str, boundary: bytes) -> _Pieces:
    data = text.encode()
    lines = data.splitlines()
    if data.endswith((b"\n", b"\r")):
        lines.append(b"")
    if _is_7bit_safe(data, lines, boundary):
        encoding, body = "7bit", b"\r\n".join(lines)
    elif len(data) < 1.2 * len(text):
        encoding, body = "quoted-printable", b2a_qp(b"\n".join(lines)).replace(b"\n", b"\r\n")
    else:
        encoding, body = "base64", encode_base64(b"\r\n".join(lines))
    head = f"Content-Type: {media_type}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n"
    return [head.encode(), body]


def _file_part(file: File, disposition: str, seven_bit: bool) -> _Pieces:
    if _is_message(file) and (body := _unencoded_message(file.content, seven_bit)) is not None:
        encoding, pieces = "7bit" if body.isascii() else "8bit", [body]
    else:
        encoding, pieces = "base64", list(base64_blocks(file.content))
    head = (
        f"Content-Type: {file.content_type}\r\nContent-Transfer-Encoding: {encoding}\r\n"
        f"Content-Disposition: {disposition};\r\n {encode_parameter('filename', file.filename)}\r\n"
    )
    if file.content_id:
        head += f"Content-ID: <{file.content_id}>\r\n"
    return [head.encode() + b"\r\n", *pieces]


def _is_message(file: File) -> bool:
    return file.content_type.lower().startswith("message/")


def _unencoded_message(content: bytes, seven_bit: bool) -> bytes | None:
    """RFC 2046 forbids encoding an attached mail as a whole, so its own parts are encoded where they need it.

    Returns None if that would damage it. Most mail programs open it in base64 all the same.
    """
    if is_fit_for_smtp(content, seven_bit=seven_bit):
        return content
    with suppress(Refusal):
        # A file without headers is no mail, whatever its label says, so its bytes must stay.
        if (mime := RawMime.split(content)).headers:
            return bytes(fit_for_smtp(mime, seven_bit=seven_bit))
    return None


def _is_7bit_safe(data: bytes, lines: Sequence[bytes], boundary: bytes) -> bool:
    return (
        data.isascii()
        and max(map(len, lines), default=0) <= _MAX_LINE_LENGTH
        and b"\0" not in data
        and boundary not in data
    )
