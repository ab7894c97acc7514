"""Finds the text, HTML, invitation and files in a tree of MIME parts, for display and for vendors that take fields."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from postroom.addresses import one_line
from postroom.results import Refusal
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.html_tokenizer import unescape_text
from postroom_core.mime.mail import KNOWN_TYPES, File, FileLabel
from postroom_core.mime.parts import Part, PartReader
from postroom_core.mime.raw import RawMime

# Text beyond this is relayed, but is neither shown nor given to a vendor as a field.
MAX_TEXT_BYTES = 4 * 1024 * 1024
SIGNED_OR_ENCRYPTED = ("multipart/signed", "multipart/encrypted")

_SPECIAL_STRUCTURES = ("multipart/report", "message/partial", "message/external-body")
# As the whole mail these are S/MIME. As one attachment among others they are only files.
S_MIME = ("application/pkcs7-mime", "application/x-pkcs7-mime")
# These are further versions of the same content. As attachments they would only puzzle the reader.
_DROPPED_ALTERNATIVES = ("text/x-amp-html", "text/watch-html", "text/enriched")
_KEPT_PARAMETERS = ("charset", "method")
_WORD = re.compile(r"[\w.+-]+", re.ASCII)
_CID_LINK = re.compile(r"""cid:([^\s"'<>()]++)""", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Body:
    """One displayed section of the mail, as text, as HTML or as both."""

    text: str | None = None
    html: str | None = None


@dataclass(frozen=True, slots=True)
class MailFields:
    text: str
    html: str | None
    calendar: str | None
    files: Sequence[tuple[FileLabel, Part]]
    """The files are not decoded yet."""


def take_apart(mail: Part, decoder: Decoder) -> MailFields:
    """Notes in `decoder` whatever a mail that is built from the fields would lose."""
    fields = PartCollector(decoder).collect(mail)
    for label, part in fields.files:
        location = part.header("content-location").decode(errors="replace")
        if location and not label.content_id and location in (fields.html or ""):
            decoder.note("cannot_reassemble", part.where, "is linked by Content-Location instead of a Content-ID")
    return fields


class SubmittedFiles(Sequence[File]):
    """The files of a submitted mail. They are decoded on first use, so a transport that takes MIME pays nothing.

    Reading them raises `Refusal` if the mail needs MIME, which stops a transport before it sends a damaged copy.
    """

    def __init__(self, mime: RawMime, count: int, *, needs_mime: bool) -> None:
        self._mime, self._count, self._needs_mime = mime, count, needs_mime

    @cached_property
    def _files(self) -> list[File]:
        if self._needs_mime:
            problem = "the mail would not survive this provider, which takes fields instead of MIME"
            raise Refusal.because("cannot_reassemble", None, problem)
        decoder = Decoder()
        return [
            File(label.filename, label.content_type, b"".join(part.content(decoder)), label.content_id)
            for label, part in take_apart(PartReader().read(self._mime), decoder).files
        ]

    def __len__(self) -> int:
        return self._count

    def __bool__(self) -> bool:
        return self._needs_mime or self._count > 0

    def __iter__(self) -> Iterator[File]:
        return iter(self._files if self else ())

    def __getitem__(self, index: Any) -> Any:
        return self._files[index]


class PartCollector:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._room = MAX_TEXT_BYTES
        self.calendar: str | None = None
        self.files: list[tuple[Part, str]] = []

    def collect(self, mail: Part) -> MailFields:
        body = _concatenate(self.read(mail, None))
        linked = {unquote(unescape_text(link)).lower() for link in _CID_LINK.findall(body.html or "")}
        files = [
            (_label(number, part, filename, linked if body.html else None), part)
            for number, (part, filename) in enumerate(self.files, 1)
        ]
        return MailFields(body.text or "", body.html, self.calendar, files)

    def read(self, part: Part, parent_type: str | None) -> list[_Body]:
        media_type = part.media_type
        if media_type in SIGNED_OR_ENCRYPTED or (media_type in S_MIME and parent_type is None):
            self._decoder.note("cannot_reassemble", part.where, "is signed or encrypted")
        elif media_type in _SPECIAL_STRUCTURES:
            self._decoder.note("cannot_reassemble", part.where, f"is of the type {media_type}")
        if media_type.startswith("multipart/") and not part.children:
            self._decoder.note("invalid_mime", part.where, "is multipart, but no part begins with its boundary")
            return [_Body(text=self._text(part))]
        if media_type == "multipart/alternative":
            choices = [_concatenate(self.read(child, media_type)) for child in part.children]
            texts, htmls = [one.text for one in choices if one.text], [one.html for one in choices if one.html]
            # The last alternative of each type is the one that the sender prefers (RFC 2046, section 5.1.4).
            return [_Body(texts[-1] if texts else None, htmls[-1] if htmls else None)]
        if part.children:
            return [body for child in part.children for body in self.read(child, media_type)]
        filename = one_line(part.filename(self._decoder)).strip()
        attached = part.keyword("content-disposition") == "attachment"
        is_alternative = parent_type == "multipart/alternative"
        is_shown = not attached and (is_alternative or parent_type is None or not filename)
        if is_shown and media_type == "text/plain":
            return [_Body(text=self._plain_text(part))]
        if is_shown and media_type == "text/html":
            return [_Body(html=self._text(part))]
        self._keep(part, filename, attached=attached, is_alternative=is_alternative)
        return []

    def _keep(self, part: Part, filename: str, *, attached: bool, is_alternative: bool) -> None:
        if part.media_type == "text/calendar" and not attached and self.calendar is None:
            self.calendar = self._text(part)
        elif not (is_alternative and part.media_type in _DROPPED_ALTERNATIVES):
            self.files.append((part, filename))

    def _text(self, part: Part) -> str:
        data = b""
        for piece in part.content(self._decoder):
            data += piece[: self._room]
            if len(piece) > self._room:
                self._decoder.note("too_large", part.where, f"brings the mail's text to over {MAX_TEXT_BYTES:,} bytes")
                self._room = 0
                break
            self._room -= len(piece)
        return self._decoder.text(data, self._charset(part, data), part.where).replace("\r\n", "\n")

    def _charset(self, part: Part, data: bytes) -> str | None:
        return part.type_parameter("charset") or None

    def _plain_text(self, part: Part) -> str:
        if part.type_parameter("format") != "flowed":
            return self._text(part)
        return _unflow(self._text(part), delete_space=part.type_parameter("delsp") == "yes")


def _concatenate(bodies: list[_Body]) -> _Body:
    """Joins sections into a command's one body, as mail programs show a multipart/mixed one part below another."""
    shown = [one for one in bodies if (one.text or "").strip() or (one.html or "").strip()] or bodies[:1]
    if len(shown) <= 1:
        return shown[0] if shown else _Body()
    # If one section has only HTML, intake makes the text from the whole HTML.
    text = "\n".join(one.text or "" for one in shown) if all(one.text for one in shown) else None
    if not any(one.html for one in shown):
        return _Body(text)
    return _Body(text, "\n".join(one.html or _as_html(one.text or "") for one in shown))


def _as_html(text: str) -> str:
    lines = html.escape(text, quote=False).replace("\n", "<br>")
    return f'<div style="white-space: pre-wrap">{lines}</div>'


def _unflow(text: str, *, delete_space: bool) -> str:
    """Joins each line that ends in a space to the next, if both are quoted equally deeply (RFC 3676)."""
    pieces: list[str] = []
    open_depth = None
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        words = line[depth:].removeprefix(" ")
        if depth != open_depth or words == "-- ":
            pieces.append("\n" + (f"{'>' * depth} " if depth else ""))
        flows = words.endswith(" ") and words != "-- "
        pieces.append(words[:-1] if flows and delete_space else words)
        open_depth = depth if flows else None
    return "".join(pieces)[1:]


def _label(number: int, part: Part, filename: str, linked: set[str] | None) -> FileLabel:
    """`linked` holds the ids that the HTML refers to. It is None if the mail has no HTML."""
    media_type = part.media_type
    parameters = {name: part.type_parameter(name) for name in _KEPT_PARAMETERS}
    extension = ".ics" if media_type == "text/calendar" else KNOWN_TYPES.guess_extension(media_type) or ""
    # Some programs give every file a Content-ID, and one that we made inline could vanish from the reader's list.
    is_image = part.keyword("content-disposition") != "attachment" and media_type.startswith("image/")
    is_inline = linked is not None and (is_image or part.content_id.lower() in linked)
    return FileLabel(
        filename or f"attachment-{number}{extension}",
        media_type + "".join(f"; {name}={value}" for name, value in parameters.items() if _WORD.fullmatch(value)),
        part.content_id if is_inline and part.content_id else None,
    )
