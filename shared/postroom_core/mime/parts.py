"""Splits a mail into its MIME parts.

The `email` package would build the whole tree before a limit could apply, and loses the bytes of an attached mail.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import unquote_to_bytes

from postroom.results import Refusal
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.raw import RawMime

MAX_DEPTH = 20
MAX_PARTS = 1000
MAX_HEADER_BYTES_IN_ALL = 1024 * 1024

_FIRST_WORD = re.compile(rb'\s*+"?([^\s;("]*+)')
_PARAMETER = re.compile(rb';\s*+([^\s;=]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^;]*+))')
_QUOTED_PAIR = re.compile(rb'\\(["\\])')
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


@dataclass(slots=True)
class Part:
    mime: RawMime
    path: tuple[int, ...] = ()
    default_type: str = "text/plain"
    children: list["Part"] = field(default_factory=list)
    span: tuple[int, int] = (0, 0)
    """Where the part lies in its parent's body."""

    @property
    def where(self) -> str:
        """The part's name in a refusal: `body`, or `part 1.2` for the second part of the first."""
        return f"part {'.'.join(map(str, self.path))}" if self.path else "body"

    def header(self, key: str) -> bytes:
        return self.mime.first(key)

    def keyword(self, key: str) -> str:
        """Returns a header's value without its parameters, in lower case."""
        word = _FIRST_WORD.match(self.header(key))
        return word[1].decode("latin-1").lower() if word else ""

    @property
    def media_type(self) -> str:
        declared = self.keyword("content-type")
        return declared if _MEDIA_TYPE.fullmatch(declared) else self.default_type

    @property
    def encoding(self) -> str:
        return self.keyword("content-transfer-encoding")

    @property
    def content_id(self) -> str:
        return self.header("content-id").decode(errors="replace").strip("<> ")

    def parameters(self, header: str) -> dict[str, bytes]:
        return read_parameters(self.header(header))

    def type_parameter(self, name: str) -> str:
        """Returns a one-word parameter of Content-Type, such as `charset`, in lower case."""
        words = self.parameters("content-type").get(name, b"").decode("latin-1").lower().split()
        return words[0].strip("'") if words else ""

    def filename(self, decoder: Decoder) -> str:
        where = f"the file name of {self.where}"
        for header, name in (("content-disposition", "filename"), ("content-type", "name")):
            parameters = self.parameters(header)
            declared, value = _extended_parameter(parameters, name) or (None, parameters.get(name, b""))
            if value:
                return decoder.text(value, declared, where) if declared else decoder.header(value, where)
        return ""

    def content(self, decoder: Decoder) -> Iterator[bytes]:
        return decoder.content(self.mime.body, self.encoding, self.where)

    def walk(self) -> Iterator["Part"]:
        yield self
        for child in self.children:
            yield from child.walk()


def read_parameters(value: bytes) -> dict[str, bytes]:
    return {
        name.decode("latin-1").lower(): _QUOTED_PAIR.sub(rb"\1", quoted) or bare.strip()
        for name, quoted, bare in _PARAMETER.findall(value)
    }


def _extended_parameter(parameters: dict[str, bytes], name: str) -> tuple[str | None, bytes] | None:
    """Returns the charset and the value of an RFC 2231 parameter, which may come in numbered sections."""
    sections = [f"{name}*"] if f"{name}*" in parameters else []
    for number in count():
        found = {f"{name}*{number}*", f"{name}*{number}"} & parameters.keys()
        if not found:
            break
        sections.append(max(found))
    charset = None
    values: list[bytes] = []
    for section in sections:
        value = parameters[section]
        if section.endswith("*") and not values and value.count(b"'") >= 2:
            declared, _language, value = value.split(b"'", 2)
            charset = declared.decode("latin-1")
        values.append(unquote_to_bytes(value) if section.endswith("*") else value)
    return (charset, b"".join(values)) if values else None


class PartReader:
    """Applies the limits to one mail, including any attached mails that it is asked to read as well."""

    def __init__(self) -> None:
        self._parts = 0
        self._header_bytes = 0

    def read(self, mime: RawMime, path: tuple[int, ...] = (), default_type: str = "text/plain") -> Part:
        """An attached mail counts as one part. A multipart whose boundary never appears has no children."""
        self._parts += 1
        self._header_bytes += len(mime.head)
        if self._parts > MAX_PARTS:
            raise Refusal.because("too_many_parts", None, f"a mail may have at most {MAX_PARTS:,} MIME parts")
        if len(path) > MAX_DEPTH:
            raise Refusal.because("too_deep", None, f"MIME parts may be nested at most {MAX_DEPTH} deep")
        if self._header_bytes > MAX_HEADER_BYTES_IN_ALL:
            problem = f"the headers of all parts together may hold at most {MAX_HEADER_BYTES_IN_ALL:,} bytes"
            raise Refusal.because("headers_too_large", None, problem)
        part = Part(mime, path, default_type)
        if (media_type := part.media_type).startswith("multipart/"):
            inner_type = "message/rfc822" if media_type == "multipart/digest" else "text/plain"
            for number, (start, end) in enumerate(_spans(part), 1):
                child = self.read(RawMime.split(memoryview(mime.body)[start:end]), (*path, number), inner_type)
                child.span = (start, end)
                part.children.append(child)
        return part


def _spans(part: Part) -> Iterator[tuple[int, int]]:
    if not (boundary := part.parameters("content-type").get("boundary")):
        return
    # The line end after a delimiter is only looked at, because it may also be the one before the next delimiter.
    delimiter = rb"--%b(--)?[ \t]*+(?=(\r?\n|\Z))" % re.escape(boundary)
    body = part.mime.body
    first = re.match(delimiter, body)
    start = first.end(2) if first and not first[1] else None
    for line in re.finditer(rb"\n" + delimiter, body):
        if start is not None:
            end = line.start() - (body[line.start() - 1] == ord("\r"))
            yield start, max(start, end)
        if line[1]:
            return
        start = line.end(2)
    if start is not None and re.compile(rb"\S").search(body, start):
        yield start, len(body)
