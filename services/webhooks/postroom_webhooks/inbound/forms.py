"""Finds the fields of a posted form, and keeps their values as bytes.

This is written by hand because form libraries decode values as text, which damages mail, and take many seconds on a
large body that is made to be slow. Mailgun's signature is inside the form, so anybody can have a form read.
"""

import re
from binascii import a2b_qp
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from postroom_core.inbound.json_fields import JsonFields
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.mail import File
from postroom_core.mime.parts import Part, read_parameters
from postroom_core.mime.raw import RawMime
from postroom_webhooks.inbound.vendor import NoMailError, read_json

# Mailgun posts a field for each header and each file of the mail.
MAX_FIELDS = 10_000
MAX_HEAD_BYTES = 8192
MAX_NAME_BYTES = 200
MAX_BOUNDARY_BYTES = 200

_NAME = re.compile(rb';[ \t]{0,9}+name="?([^";\r\n]{0,%d}+)' % MAX_NAME_BYTES, re.IGNORECASE)
_DELIMITER_END = re.compile(rb"\r\n|--\r?\n|--\Z")
_AS_QUOTED_PRINTABLE = bytes.maketrans(b"+%", b" =")


class _Span(NamedTuple):
    head: int
    start: int
    end: int


class Form:
    """A multipart or URL-encoded form. Any other body has no fields, and the first of two with one name counts."""

    def __init__(self, content_type: str, body: bytes) -> None:
        self._body = body
        media_type = content_type.partition(";")[0].strip().lower()
        self._url_encoded = media_type == "application/x-www-form-urlencoded"
        boundary = read_parameters(content_type.encode("latin-1", "replace")).get("boundary", b"")
        found: Iterator[tuple[bytes, _Span]] = iter(())
        if self._url_encoded:
            found = _pairs(body)
        elif media_type == "multipart/form-data" and 0 < len(boundary) <= MAX_BOUNDARY_BYTES:
            found = _parts(body, boundary)
        fields = list(islice(found, MAX_FIELDS + 1))
        if len(fields) > MAX_FIELDS:
            raise NoMailError(f"the form has more than {MAX_FIELDS:,} fields")
        self._spans: dict[str, _Span] = {}
        for name, span in fields:
            self._spans.setdefault(name.decode("latin-1"), span)

    def __contains__(self, name: str) -> bool:
        return name in self._spans

    def names(self, pattern: str) -> list[str]:
        return [name for name in self._spans if re.fullmatch(pattern, name)]

    def value(self, name: str, limit: int | None = None) -> bytes:
        """A missing field is empty. `limit` counts the bytes as they were posted."""
        _, start, end = self._spans.get(name, (0, 0, 0))
        posted = self._body[start : end if limit is None else min(end, start + limit)]
        return _unquote(posted) if self._url_encoded else posted

    def word(self, name: str) -> str:
        """Returns a short field, such as a token or a verdict."""
        return self.value(name, 1000).decode(errors="replace").strip()

    def json(self, name: str) -> JsonFields:
        return read_json(self.value(name) or b"null")

    def file(self, name: str, content_id: str) -> File:
        head, start, _ = self._spans[name]
        part = Part(RawMime.split(self._body[head:start]), default_type="application/octet-stream")
        return File(
            part.filename(Decoder()), part.header("content-type").decode("latin-1"), self.value(name), content_id
        )


def _unquote(posted: bytes) -> bytes:
    # urllib makes an object for each escape, which takes gigabytes for a large mail. This decoder does not.
    return a2b_qp(posted.replace(b"=", b"%3D").translate(_AS_QUOTED_PRINTABLE))


def _pairs(body: bytes) -> Iterator[tuple[bytes, _Span]]:
    start = 0
    while start < len(body):
        if (end := body.find(b"&", start)) < 0:
            end = len(body)
        equals = body.find(b"=", start, min(end, start + MAX_NAME_BYTES))
        yield _unquote(body[start : max(start, equals)]), _Span(equals + 1, equals + 1, end)
        start = end + 1


def _parts(body: bytes, boundary: bytes) -> Iterator[tuple[bytes, _Span]]:
    delimiter, head = b"\r\n--" + boundary, None
    for position in _delimiters(body, delimiter):
        if head is not None:
            # The blank line of a field without a value may share its line break with the next delimiter.
            if (blank := body.find(b"\r\n\r\n", head, min(position + 2, head + MAX_HEAD_BYTES))) < 0:
                raise NoMailError(f"the headers of a field in the form do not end within {MAX_HEAD_BYTES:,} bytes")
            name = _NAME.search(body, head, blank)
            yield name[1] if name else b"", _Span(head + 2, min(blank + 4, position), position)
        if body.startswith(b"--", head := position + len(delimiter)):
            return
    raise NoMailError("the form ends before its last boundary")


def _delimiters(body: bytes, delimiter: bytes) -> Iterator[int]:
    """Skips lines that only begin like the delimiter, as the mail's own boundaries may."""
    # The first delimiter needs no line break before it.
    position = -2 if body.startswith(delimiter[2:]) else body.find(delimiter)
    for _ in range(2 * MAX_FIELDS):
        if position == -1:
            return
        if _DELIMITER_END.match(body, position + len(delimiter)):
            yield position
        position = body.find(delimiter, position + len(delimiter))
