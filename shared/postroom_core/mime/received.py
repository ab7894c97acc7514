"""Reads the text, the HTML and the files of a received mail. Both functions can run in a worker process."""

import re
from dataclasses import dataclass

from postroom_core.mime.bodies import MailFields
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.heading import read_subject
from postroom_core.mime.html_tidy import tidy
from postroom_core.mime.lenient_decoding import LenientDecoder
from postroom_core.mime.mail import File
from postroom_core.mime.parts import PartReader
from postroom_core.mime.quotes.html_text import text_with_quotes
from postroom_core.mime.quotes.stripping import without_quote
from postroom_core.mime.raw import RawMime
from postroom_core.mime.received_parts import ReceivedPartCollector
from postroom_core.mime.sanitiser import sanitise

# PostgreSQL and JSON cannot hold some of these, and a terminal would obey others.
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class ReceivedFile:
    position: int
    filename: str
    content_type: str
    content_id: str | None
    size: int


@dataclass(frozen=True, slots=True)
class ReceivedBody:
    text: str
    """If the mail has only HTML, this is made from it."""
    reply_text: str
    """The text without the mail that it quotes."""
    html: str | None
    """It is sanitised, and loads nothing remote. An inline image keeps its `cid:` link."""
    files: tuple[ReceivedFile, ...]
    problems: tuple[str, ...]
    """Why what is shown may differ from what the sender meant. These sentences quote nothing from the mail."""


def read_body(raw: bytes) -> ReceivedBody:
    """Raises `Refusal` for a mail that is past a limit on parts, depth or headers."""
    mime, decoder = RawMime.split(raw), LenientDecoder()
    fields = _collect(mime, decoder)
    text, html, ends_in_quote = _printable(fields.text, decoder), None, False
    if fields.html:
        tidied = tidy(_printable(fields.html, decoder), decoder)
        # A character reference can spell a control character, so both results are checked again.
        html = _printable(sanitise(tidied, decoder), decoder)
        if not text.strip():
            text, ends_in_quote = text_with_quotes(tidied)
            text = _printable(text, decoder)
    files = tuple(
        ReceivedFile(at, label.filename, label.content_type, label.content_id, sum(map(len, part.content(decoder))))
        for at, (label, part) in enumerate(fields.files)
    )
    reply_text = without_quote(text, read_subject(mime), ends_in_quote=ends_in_quote)
    return ReceivedBody(text, reply_text, html, files, _problems(decoder))


def read_file(raw: bytes, position: int) -> File | None:
    decoder = LenientDecoder()
    files = _collect(RawMime.split(raw), decoder).files
    if not 0 <= position < len(files):
        return None
    label, part = files[position]
    return File(label.filename, label.content_type, b"".join(part.content(decoder)), label.content_id)


def _collect(mime: RawMime, decoder: Decoder) -> MailFields:
    return ReceivedPartCollector(decoder).collect(PartReader().read(mime))


def _printable(text: str, decoder: Decoder) -> str:
    text, count = _CONTROL.subn("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))
    if count:
        decoder.note("control_characters", "the text", "has control characters, which are replaced")
    return text


def _problems(decoder: Decoder) -> tuple[str, ...]:
    sentences = []
    for problem in decoder.problems:
        # That a vendor could not send this mail again matters only for submitted mail.
        if problem.code != "cannot_reassemble":
            subject = "the mail" if problem.field == "body" else problem.field or ""
            more = ". What is cut off is among the files" if problem.code == "too_large" else ""
            sentences.append(f"{subject[:1].upper()}{subject[1:]} {problem.message}{more}.")
    return tuple(sentences)
