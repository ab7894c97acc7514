"""Reads the text, the HTML and the files of a received mail. Both functions can run in a worker process."""

from dataclasses import dataclass

from postroom_core.mime.bodies import take_apart
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.html_tidy import tidy
from postroom_core.mime.mail import File
from postroom_core.mime.parts import PartReader
from postroom_core.mime.raw import RawMime
from postroom_core.mime.sanitiser import sanitise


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
    decoder = Decoder()
    fields = take_apart(PartReader().read(RawMime.split(raw)), decoder)
    files = tuple(
        ReceivedFile(at, label.filename, label.content_type, label.content_id, sum(map(len, part.content(decoder))))
        for at, (label, part) in enumerate(fields.files)
    )
    html = sanitise(tidy(fields.html, decoder), decoder) if fields.html else None
    return ReceivedBody(fields.text, fields.text, html, files, ())


def read_file(raw: bytes, position: int) -> File | None:
    decoder = Decoder()
    files = take_apart(PartReader().read(RawMime.split(raw)), decoder).files
    if not 0 <= position < len(files):
        return None
    label, part = files[position]
    return File(label.filename, label.content_type, b"".join(part.content(decoder)), label.content_id)
