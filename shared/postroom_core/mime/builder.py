"""Builds the MIME message for a mail.

This is written by hand because Python's `email` package is many times slower, and corrupts several kinds of header.
"""

import re
from binascii import b2a_base64, b2a_qp, crc32
from collections.abc import Sequence
from email.utils import format_datetime

from postroom_core.mime.header_encoding import (
    encode_mailbox,
    encode_mailboxes,
    encode_parameter,
    encode_subject,
    encode_value,
)
from postroom_core.mime.mail import File, Mail

# SMTP allows 998 characters in a line, and may add a dot at its start.
_MAX_LINE_LENGTH = 990
_BASE64_WIDTH = 76
_CALENDAR_METHOD = re.compile(r"^METHOD:([A-Za-z-]+)", re.MULTILINE | re.IGNORECASE)


def build_mime(mail: Mail) -> bytes:
    """The same mail always gives the same bytes. They have no Bcc, and are 7-bit unless an address is not ASCII.

    With every kind of part, the structure is mixed(alternative(text, related(html, images), calendar), attachments).
    """
    # Neither quoted-printable nor base64 can contain `=_`. `_is_7bit_safe` searches unencoded parts for the boundary.
    boundary = b"=_%08x" % crc32(mail.rfc_message_id.encode())
    inline = [file for file in mail.files if file.content_id and mail.html]
    attached = [file for file in mail.files if not (file.content_id and mail.html)]
    alternatives = [_text_part("text/plain", mail.text, boundary)]
    if mail.html:
        html = _text_part("text/html", mail.html, boundary)
        if inline:
            images = [_file_part(file, "inline", boundary) for file in inline]
            html = _multipart(b'related; type="text/html"', boundary + b"r", [html, *images])
        alternatives.append(html)
    if mail.calendar:
        alternatives.append(_text_part(calendar_type(mail.calendar), mail.calendar, boundary))
    body = _multipart(b"alternative", boundary + b"a", alternatives)
    if attached:
        attachments = [_file_part(file, "attachment", boundary) for file in attached]
        body = _multipart(b"mixed", boundary + b"m", [body, *attachments])
    return _headers(mail) + body


def calendar_type(calendar: str) -> str:
    """Mail programs offer Accept and Decline only when the media type repeats the calendar's method."""
    method = _CALENDAR_METHOD.search(calendar)
    return f"text/calendar; method={method[1].upper()}" if method else "text/calendar"


def _headers(mail: Mail) -> bytes:
    lines = [f"From: {encode_mailbox(mail.sender)}", f"To: {encode_mailboxes(mail.to) or 'undisclosed-recipients:;'}"]
    if mail.cc:
        lines.append(f"Cc: {encode_mailboxes(mail.cc)}")
    if mail.reply_to:
        lines.append(f"Reply-To: {encode_mailboxes(mail.reply_to)}")
    lines += [
        f"Subject: {encode_subject(mail.subject)}",
        f"Date: {format_datetime(mail.date)}",
        f"Message-ID: {mail.rfc_message_id}",
        *(f"{name}: {encode_value(value)}" for name, value in mail.headers),
        "MIME-Version: 1.0\r\n",
    ]
    return "\r\n".join(lines).encode()


def _multipart(subtype: bytes, boundary: bytes, parts: Sequence[bytes]) -> bytes:
    head = b'Content-Type: multipart/%b;\r\n boundary="%b"\r\n' % (subtype, boundary)
    return (b"\r\n--%b\r\n" % boundary).join([head, *parts]) + b"\r\n--%b--\r\n" % boundary


def _text_part(media_type: str, text: str, boundary: bytes) -> bytes:
    data = text.encode()
    lines = data.splitlines()
    if data.endswith((b"\n", b"\r")):
        lines.append(b"")
    if _is_7bit_safe(data, lines, boundary):
        encoding, body = "7bit", b"\r\n".join(lines)
    elif len(data) < 1.2 * len(text):
        encoding, body = "quoted-printable", b2a_qp(b"\n".join(lines)).replace(b"\n", b"\r\n")
    else:
        encoding, body = "base64", _base64(b"\r\n".join(lines))
    return f"Content-Type: {media_type}; charset=utf-8\r\nContent-Transfer-Encoding: {encoding}\r\n\r\n".encode() + body


def _file_part(file: File, disposition: str, boundary: bytes) -> bytes:
    media_type, encoding = file.content_type, "base64"
    if media_type.lower().startswith("message/"):
        # RFC 2046 forbids encoding an attached mail. If it needs encoding, it is sent as a binary file instead.
        lines = file.content.splitlines()
        if _is_7bit_safe(file.content, lines, boundary) and b"\r\n".join([*lines, b""]) == file.content:
            encoding = "7bit"
        else:
            media_type = "application/octet-stream"
    head = (
        f"Content-Type: {media_type}\r\nContent-Transfer-Encoding: {encoding}\r\n"
        f"Content-Disposition: {disposition};\r\n {encode_parameter('filename', file.filename)}\r\n"
    )
    if file.content_id:
        head += f"Content-ID: <{file.content_id}>\r\n"
    return head.encode() + b"\r\n" + (file.content if encoding == "7bit" else _base64(file.content))


def _is_7bit_safe(data: bytes, lines: Sequence[bytes], boundary: bytes) -> bool:
    return (
        data.isascii()
        and max(map(len, lines), default=0) <= _MAX_LINE_LENGTH
        and b"\0" not in data
        and boundary not in data
    )


def _base64(data: bytes) -> bytes:
    encoded = b2a_base64(data, newline=False)
    return b"\r\n".join([encoded[start : start + _BASE64_WIDTH] for start in range(0, len(encoded), _BASE64_WIDTH)])
