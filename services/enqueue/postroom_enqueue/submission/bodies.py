"""Finds the text, HTML, invitation and files in a tree of MIME parts."""

import html
import re
from binascii import b2a_base64
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from postroom.results import Refusal
from postroom_core.mime.mail import KNOWN_TYPES
from postroom_enqueue.submission.charsets import decode_text
from postroom_enqueue.submission.parts import Part

_SIGNED_OR_ENCRYPTED = "is signed or encrypted, which would not survive, because Postroom rebuilds every mail"
_SPECIAL_STRUCTURE = "has a MIME structure that would not survive, because Postroom rebuilds every mail"
_UNSUPPORTED_TYPES = {
    "multipart/signed": _SIGNED_OR_ENCRYPTED,
    "multipart/encrypted": _SIGNED_OR_ENCRYPTED,
    "multipart/report": _SPECIAL_STRUCTURE,
    "message/partial": _SPECIAL_STRUCTURE,
    "message/external-body": _SPECIAL_STRUCTURE,
}
# As the whole mail these are S/MIME. As one attachment among others they are only files.
_S_MIME = ("application/pkcs7-mime", "application/x-pkcs7-mime")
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


def read_content(mail: Part) -> dict[str, Any]:
    """Returns the command's `text`, `html`, `calendar` and `attachments`."""
    if mail.media_type in _S_MIME:
        raise Refusal.because("cannot_reassemble", mail.where, _SIGNED_OR_ENCRYPTED)
    reader = _PartCollector()
    body = _concatenate(reader.read(mail, None))
    linked = {unquote(html.unescape(link)).lower() for link in _CID_LINK.findall(body.html or "")}
    files = [_attachment(number, *file, body.html, linked) for number, file in enumerate(reader.files, 1)]
    return {"text": body.text, "html": body.html, "calendar": reader.calendar, "attachments": files}


class _PartCollector:
    def __init__(self) -> None:
        self.calendar: str | None = None
        self.files: list[tuple[Part, str]] = []

    def read(self, part: Part, parent_type: str | None) -> list[_Body]:
        media_type = part.media_type
        if media_type in _UNSUPPORTED_TYPES:
            raise Refusal.because("cannot_reassemble", part.where, _UNSUPPORTED_TYPES[media_type])
        if media_type == "multipart/alternative":
            choices = [_concatenate(self.read(child, media_type)) for child in part.children]
            texts, htmls = [one.text for one in choices if one.text], [one.html for one in choices if one.html]
            # The last alternative of each type is the one that the sender prefers (RFC 2046, section 5.1.4).
            return [_Body(texts[-1] if texts else None, htmls[-1] if htmls else None)]
        if part.children:
            return [body for child in part.children for body in self.read(child, media_type)]
        filename = part.filename().strip()
        attached = part.keyword("content-disposition") == "attachment"
        is_alternative = parent_type == "multipart/alternative"
        is_shown = not attached and (is_alternative or parent_type is None or not filename)
        if is_shown and media_type == "text/plain":
            return [_Body(text=_plain_text(part))]
        if is_shown and media_type == "text/html":
            return [_Body(html=_text(part))]
        if media_type == "text/calendar" and not attached and self.calendar is None:
            self.calendar = _text(part)
        elif not (is_alternative and media_type in _DROPPED_ALTERNATIVES):
            self.files.append((part, filename))
        return []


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


def _text(part: Part) -> str:
    text = decode_text(part.content(), part.type_parameter("charset") or None, part.where)
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _plain_text(part: Part) -> str:
    if part.type_parameter("format") != "flowed":
        return _text(part)
    return _unflow(_text(part), delete_space=part.type_parameter("delsp") == "yes")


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


def _attachment(number: int, part: Part, filename: str, html_body: str | None, linked: set[str]) -> dict[str, str]:
    media_type = part.media_type
    parameters = {name: part.type_parameter(name) for name in _KEPT_PARAMETERS}
    content = part.content()
    if media_type == "message/rfc822" and part.keyword("content-transfer-encoding") != "base64":
        # An attached mail has the line ends that the SMTP client used, so they are normalised to CRLF.
        content = content.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n").removesuffix(b"\r\n") + b"\r\n"
    extension = ".ics" if media_type == "text/calendar" else KNOWN_TYPES.guess_extension(media_type) or ""
    attachment = {
        "filename": filename or f"attachment-{number}{extension}",
        "content_type": media_type + "".join(f"; {n}={v}" for n, v in parameters.items() if _WORD.fullmatch(v)),
        "content": b2a_base64(content, newline=False).decode(),
    }
    # Some programs give every file a Content-ID, and one that we made inline could vanish from the reader's list.
    is_inline = part.keyword("content-disposition") != "attachment" and media_type.startswith("image/")
    if html_body and part.content_id and (is_inline or part.content_id.lower() in linked):
        attachment["content_id"] = part.content_id
    elif html_body and (location := part.header("content-location").decode(errors="replace")) and location in html_body:
        raise Refusal.because("cannot_reassemble", part.where, "is linked by Content-Location; use a Content-ID")
    return attachment
