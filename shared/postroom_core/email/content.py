"""A mail's content is everything that its recipients read. It is rendered once and stored encrypted."""

import hashlib
import zlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from postroom.addresses import Mailbox
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.tables import BODIES


@dataclass(frozen=True, slots=True)
class FileLabel:
    filename: str
    content_type: str
    content_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class EmailContent:
    """This is stored as JSON, so never rename a field, and give a new one a default."""

    date: datetime
    sender: Mailbox
    to: tuple[Mailbox, ...] = ()
    cc: tuple[Mailbox, ...] = ()
    bcc: tuple[Mailbox, ...] = ()
    reply_to: tuple[Mailbox, ...] = ()
    subject: str
    text: str
    html: str | None = None
    calendar: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    files: tuple[FileLabel, ...] = ()
    variables: Any = None
    """The template's variables, with each classified value replaced by a hash or a marker."""


_JSON = TypeAdapter(EmailContent)


@dataclass(frozen=True, slots=True)
class ContentSealer:
    keyring: KeyRing

    def seal(self, content: EmailContent, message_id: int) -> bytes:
        # PostgreSQL cannot compress ciphertext, and HTML shrinks to a quarter at the quickest level.
        return BODIES.seal(self.keyring, zlib.compress(_JSON.dump_json(content), 1), message_id=message_id)

    def open(self, sealed: bytes, message_id: int) -> EmailContent:
        return _JSON.validate_json(zlib.decompress(BODIES.open(self.keyring, sealed, message_id=message_id)))

    def body_sha256(self, content: EmailContent, *, private: bool) -> bytes:
        """Private mail gets a keyed hash, since a plain one would let anyone find a short code by trying them all."""
        body = (content.html or content.text).encode()
        return self.keyring.subkeys(BODIES.purpose).digest(body) if private else hashlib.sha256(body).digest()
