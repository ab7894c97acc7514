"""Splits a mail into its MIME parts.

The `email` package would build the whole tree before a limit could apply, and loses the bytes of an attached mail.
"""

import binascii
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import unquote_to_bytes

from postroom.results import Refusal
from postroom_enqueue.submission.charsets import decode_base64, decode_text, decode_words

MAX_DEPTH = 20
MAX_PARTS = 200
MAX_HEADER_BYTES = 64 * 1024

_HEADER = re.compile(rb"([!-9;-~]++)[ \t]*+:([^\n]*+(?:\n[ \t][^\n]*+)*+)\n?")
_MBOX_LINE = re.compile(rb"From [^\n:][^\n]*+\n(?=[!-9;-~]++:)")
_BLANK_LINE = re.compile(rb"(?:\r?\n)?")
_FIRST_WORD = re.compile(rb'\s*+"?([^\s;("]*+)')
_PARAMETER = re.compile(rb';\s*+([^\s;=]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"?|([^;]*+))')
_QUOTED_PAIR = re.compile(rb'\\(["\\])')
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+", re.ASCII)


@dataclass(slots=True)
class Part:
    where: str
    """The part's name in a refusal: `body`, or `part 1.2` for the second part of the first."""
    headers: list[tuple[str, bytes]]
    """The values are unfolded."""
    body: memoryview
    default_type: str
    children: list["Part"] = field(default_factory=list)

    def header(self, name: str) -> bytes:
        return next((value for found, value in self.headers if found.lower() == name), b"")

    def keyword(self, name: str) -> str:
        """Returns a header's value without its parameters, in lower case."""
        word = _FIRST_WORD.match(self.header(name))
        return word[1].decode("latin-1").lower() if word else ""

    @property
    def media_type(self) -> str:
        declared = self.keyword("content-type")
        return declared if _MEDIA_TYPE.fullmatch(declared) else self.default_type

    @property
    def content_id(self) -> str:
        return self.header("content-id").decode(errors="replace").strip("<> ")

    def parameters(self, header: str) -> dict[str, bytes]:
        return {
            name.decode("latin-1").lower(): _QUOTED_PAIR.sub(rb"\1", quoted) or bare.strip()
            for name, quoted, bare in _PARAMETER.findall(self.header(header))
        }

    def type_parameter(self, name: str) -> str:
        """Returns a one-word parameter of Content-Type, such as `charset`, in lower case."""
        words = self.parameters("content-type").get(name, b"").decode("latin-1").lower().split()
        return words[0].strip("'") if words else ""

    def filename(self) -> str:
        where = f"the file name of {self.where}"
        for header, name in (("content-disposition", "filename"), ("content-type", "name")):
            parameters = self.parameters(header)
            declared, value = _extended_parameter(parameters, name) or (None, parameters.get(name, b""))
            if value and declared:
                return decode_text(value, declared, where)
            if value:
                return decode_words(decode_text(value, None, where), where)
        return ""

    def content(self) -> bytes:
        match self.keyword("content-transfer-encoding"):
            case "base64":
                return decode_base64(bytes(self.body), self.where)
            case "quoted-printable":
                return binascii.a2b_qp(self.body)
            case "" | "7bit" | "8bit" | "7-bit" | "8-bit" | "binary":
                return bytes(self.body)
        problem = "has a Content-Transfer-Encoding other than 7bit, 8bit, base64 and quoted-printable"
        raise Refusal.because("invalid_encoding", self.where, problem)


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


def split_mail(data: bytes) -> Part:
    """Lines may end in CRLF or LF. An attached mail counts as one part, and is not parsed."""
    mbox_line = _MBOX_LINE.match(data)
    return _read(memoryview(data)[mbox_line.end() if mbox_line else 0 :], (), "text/plain", count(1))


def _read(data: memoryview, path: tuple[int, ...], default_type: str, parts_seen: Iterator[int]) -> Part:
    if next(parts_seen) > MAX_PARTS:
        raise Refusal.because("too_many_parts", None, f"a mail may have at most {MAX_PARTS} MIME parts")
    if len(path) > MAX_DEPTH:
        raise Refusal.because("too_deep", None, f"MIME parts may be nested at most {MAX_DEPTH} deep")
    where = f"part {'.'.join(map(str, path))}" if path else "body"
    part = Part(where, *_split_headers(data), default_type)
    if part.media_type.startswith("multipart/"):
        inner_type = "message/rfc822" if part.media_type == "multipart/digest" else "text/plain"
        for number, section in enumerate(_sections(part), 1):
            part.children.append(_read(section, (*path, number), inner_type, parts_seen))
        if not part.children:
            raise Refusal.because("invalid_mime", where, "is multipart, but no part begins with its boundary")
    return part


def _split_headers(data: memoryview) -> tuple[list[tuple[str, bytes]], memoryview]:
    """As on any mail server, the body begins at the first line that is not a header."""
    headers, position = [], 0
    while header := _HEADER.match(data, position):
        position = header.end()
        if position > MAX_HEADER_BYTES:
            problem = f"the headers of a mail or of one part may hold at most {MAX_HEADER_BYTES:,} bytes"
            raise Refusal.because("headers_too_large", None, problem)
        headers.append((header[1].decode(), header[2].translate(None, b"\r\n").strip()))
    blank = _BLANK_LINE.match(data, position)
    return headers, data[blank.end() if blank else position :]


def _sections(part: Part) -> Iterator[memoryview]:
    if not (boundary := part.parameters("content-type").get("boundary")):
        return
    # The line break before a delimiter belongs to it. Leaving that out of the pattern lets the search skip ahead.
    delimiter = re.compile(rb"--%b(--)?[ \t]*+(?:\r?\n|\Z)" % re.escape(boundary))
    body, start = part.body, None
    for line in delimiter.finditer(body):
        end = line.start()
        if end and body[end - 1] != ord("\n"):
            continue
        if start is not None:
            yield body[start : end - 2 if body[end - 2 : end] == b"\r\n" else end - 1]
        if line[1]:
            return
        start = line.end()
    if start is not None and bytes(body[start:]).strip():
        yield body[start:]
