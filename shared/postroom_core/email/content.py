"""What is rendered once and stored encrypted: everything in a mail that its recipients read."""

import hashlib
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from postroom_core.delivery.slots import SMALL_BYTES
from postroom_core.runtime.addresses import Mailbox
from postroom_core.runtime.keyring import KeyRing


@dataclass(frozen=True, slots=True)
class FileLabel:
    """An attachment without its bytes, which the attachment store keeps."""

    filename: str
    content_type: str
    content_id: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class EmailContent:
    """Stored as JSON under these names, so a new field needs a default and none may be renamed."""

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
    """The snapshot, in which classified values are hashes or markers."""

    def size_with(self, files: Iterable[bytes]) -> int:
        """About how many bytes the mail takes in memory. With files it is never small, as they may load slowly."""
        size = sum(map(sys.getsizeof, (self.text, self.html, self.calendar))) + sum(map(len, files))
        return max(size, SMALL_BYTES + 1) if self.files else size


_JSON = TypeAdapter(EmailContent)


class ContentSealer:
    def __init__(self, keyring: KeyRing) -> None:
        self._keys = keyring.subkeys("email_content")

    def seal(self, content: EmailContent, message_id: int) -> bytes:
        # PostgreSQL cannot compress ciphertext, and HTML shrinks to a quarter at the quickest level.
        return self._keys.seal(zlib.compress(_JSON.dump_json(content), 1), message_id)

    def open(self, sealed: bytes, message_id: int) -> EmailContent:
        return _JSON.validate_json(zlib.decompress(self._keys.open(sealed, message_id)))

    def body_sha256(self, content: EmailContent, *, private: bool) -> bytes:
        """Of the HTML, else the text. Keyed for private mail: a bare hash gives away a code to whoever tries all."""
        body = (content.html or content.text).encode()
        return self._keys.digest(body) if private else hashlib.sha256(body).digest()
