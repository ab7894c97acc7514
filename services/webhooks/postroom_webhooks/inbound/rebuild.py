"""Builds a mail from the fields of a vendor that has taken it apart, and does not give the original."""

import hashlib
import re
from collections.abc import Iterable, Sequence

from postroom_core.inbound.json_fields import JsonFields
from postroom_core.mime.builder import build_body
from postroom_core.mime.mail import File
from postroom_webhooks.inbound.vendor import bytes_of

HeaderField = tuple[bytes, bytes]

_HEADER_NAME = re.compile(rb"[!-9;-~]+")
# These describe the original's body, which is gone.
_ABOUT_THE_BODY = re.compile(rb"mime-version|content-(type|transfer-encoding|disposition|length|id|md5)", re.IGNORECASE)
_FILE_TYPE = re.compile(r"(?!multipart/)[\w.+-]{1,100}/[\w.+-]{1,100}(;[ -~]{0,500})?", re.ASCII | re.IGNORECASE)
_CONTENT_ID = re.compile(r"[!-;=?-~]{1,900}")
_MAX_FILENAME_LENGTH = 1000


def header_fields(pairs: Iterable[tuple[JsonFields, JsonFields]]) -> list[HeaderField]:
    return [(bytes_of(name), bytes_of(value)) for name, value in pairs]


def with_missing(headers: Sequence[HeaderField], others: Iterable[HeaderField]) -> list[HeaderField]:
    """Adds those of `others` that have a value, and whose name is not among the headers."""
    listed = {name.lower() for name, _ in headers}
    return [*headers, *((name, value) for name, value in others if value and name.lower() not in listed)]


def says_yes(headers: Iterable[HeaderField], name: bytes) -> bool:
    """Whether a spam filter's header with this lower-case name begins with `Yes`."""
    return any(key.lower() == name and value.strip().lower().startswith(b"yes") for key, value in headers)


def rebuild(headers: Iterable[HeaderField], text: str = "", html: str = "", files: Sequence[File] = ()) -> bytes:
    """The same fields always give the same bytes. Header values stay unencoded, as RFC 6532 allows."""
    head = [
        b"%b: %b\r\n" % (name, value.translate(None, b"\r\n\0").strip())
        for name, value in headers
        if _HEADER_NAME.fullmatch(name) and not _ABOUT_THE_BODY.fullmatch(name)
    ]
    # The sender must not be able to predict the boundary, or could make the search for a free one slow.
    seed = hashlib.sha256(b"".join(hashlib.sha256(file.content).digest() for file in files)).hexdigest()
    labelled = [_with_safe_labels(file) for file in files]
    body = build_body(seed, None if html and not text else text, html, labelled, None, seven_bit=False)
    return b"".join([*head, b"X-Postroom-Rebuilt: yes\r\nMIME-Version: 1.0\r\n", *body])


def _with_safe_labels(file: File) -> File:
    content_id = (file.content_id or "").strip("<> ")
    return File(
        file.filename[:_MAX_FILENAME_LENGTH] or "attachment",
        file.content_type if _FILE_TYPE.fullmatch(file.content_type) else "application/octet-stream",
        file.content,
        content_id if _CONTENT_ID.fullmatch(content_id) else None,
    )
