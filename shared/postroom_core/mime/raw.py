"""A mail or one of its parts as bytes, and changes to its headers that leave all other bytes as they are.

The `email` package cannot do this, because it writes a mail differently from how it read it.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from postroom.results import Refusal

MAX_HEADER_BYTES = 64 * 1024
# RFC 5321 allows this many bytes before the CRLF. A dot that SMTP doubles does not count.
MAX_SMTP_LINE_BYTES = 998

_FIELD = re.compile(rb"([!-9;-~]++)[ \t]*+:([^\n]*+(?:\n[ \t][^\n]*+)*+\n?)")
_MBOX_LINE = re.compile(rb"From (?![ \t]*+:)[^\n]*+\n(?=[!-9;-~]++[ \t]*+:)")
_BLANK_LINE = re.compile(rb"(?:\r?\n)?")
_BLOCK_BYTES = 1024 * 1024


class Header(NamedTuple):
    name: str
    written: bytes
    """Everything after the colon, with its folding and its line end."""

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def value(self) -> bytes:
        return self.written.translate(None, b"\r\n").strip()

    @property
    def line(self) -> bytes:
        return b"%b:%b" % (self.name.encode(), self.written)


@dataclass(frozen=True, slots=True)
class RawMime:
    headers: tuple[Header, ...]
    body: bytes | memoryview

    @classmethod
    def split(cls, data: bytes | memoryview) -> Self:
        """Lines may end in CRLF or LF. As on any mail server, the body begins at the first line that is no header."""
        mbox_line = _MBOX_LINE.match(data)
        headers, position = [], mbox_line.end() if mbox_line else 0
        while field := _FIELD.match(data, position):
            position = field.end()
            if position > MAX_HEADER_BYTES:
                problem = f"the headers of a mail or of one part may hold at most {MAX_HEADER_BYTES:,} bytes"
                raise Refusal.because("headers_too_large", None, problem)
            headers.append(Header(field[1].decode(), field[2]))
        blank = _BLANK_LINE.match(data, position)
        return cls(tuple(headers), memoryview(data)[blank.end() if blank else position :])

    @classmethod
    def from_head(cls, head: bytes, body: bytes) -> Self:
        """Reverses `head`. It has no limit, because Postroom may have added to headers that were at the limit."""
        return cls(tuple(Header(name.decode(), written) for name, written in _FIELD.findall(head)), body)

    @property
    def head(self) -> bytes:
        return b"".join(header.line for header in self.headers)

    @property
    def size(self) -> int:
        return len(self.head) + 2 + len(self.body)

    def __bytes__(self) -> bytes:
        return b"".join((self.head, b"\r\n", self.body))

    def values(self, key: str) -> list[bytes]:
        """Returns the unfolded values of the headers with this lower-case name, leaving out empty ones."""
        return [value for header in self.headers if header.key == key and (value := header.value)]

    def first(self, key: str) -> bytes:
        """Returns the topmost of `values`, or nothing."""
        return next(iter(self.values(key)), b"")

    def without(self, keys: Collection[str]) -> Self:
        return replace(self, headers=tuple(header for header in self.headers if header.key not in keys))

    def with_headers(self, headers: Iterable[tuple[str, str]]) -> Self:
        """Puts these encoded headers first, and removes any others that have their names."""
        new = tuple(Header(name, f" {value}\r\n".encode()) for name, value in headers)
        return replace(self, headers=new + self.without({header.key for header in new}).headers)

    def with_missing(self, headers: Iterable[tuple[str, str]]) -> Self:
        return self.with_headers((name, value) for name, value in headers if not self.values(name.lower()))


def blocks(data: bytes | memoryview) -> Iterator[bytes]:
    """Yields copies of about a megabyte, so that work on a large mail takes little memory. No CRLF is cut in two."""
    start = 0
    while start < len(data):
        end = start + _BLOCK_BYTES
        end += data[end - 1 : end + 1] == b"\r\n"
        yield bytes(data[start:end])
        start = end


def is_ascii(data: bytes | memoryview) -> bool:
    return all(block.isascii() for block in blocks(data))


def longest_line_exceeds(limit: int, data: bytes) -> bool:
    """Lines may end in CRLF or LF, which do not count."""
    start = 0
    while len(data) - start > limit:
        end = data.rfind(b"\n", start, start + limit + 1)
        if end < 0 and not data.startswith(b"\r\n", end := start + limit):
            return True
        start = end + (2 if data[end] == ord("\r") else 1)
    return False
