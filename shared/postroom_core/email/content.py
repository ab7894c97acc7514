"""A mail's content is everything that its recipients read. It is rendered once and stored encrypted."""

import zlib
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field, InstanceOf, TypeAdapter
from pydantic.json_schema import SkipJsonSchema

from postroom.addresses import Mailbox
from postroom_core.mime.mail import FileLabel
from postroom_core.mime.raw import RawMime
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.tables import BODIES


@dataclass(frozen=True, slots=True)
class Submission:
    """The facts about a mail that was submitted over SMTP, besides its bytes."""

    envelope_sender: str | None = None
    """It is empty for the null sender, and None if the client gave none that it may use."""
    smtputf8: bool = False
    body_in_attachments: bool = False
    """Whether the body is too large to be stored with the content, and is in the attachment store instead."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EmailContent:
    """This is stored as JSON, so never rename a field, and give a new one a default."""

    date: datetime
    sender: Mailbox
    to: tuple[Mailbox, ...] = ()
    cc: tuple[Mailbox, ...] = ()
    bcc: tuple[Mailbox, ...] = ()
    reply_to: tuple[Mailbox, ...] = ()
    tracks_replies: bool = False
    """Whether the first of `reply_to` is the mail's signed reply address."""
    subject: str
    text: str
    html: str | None = None
    calendar: str | None = None
    headers: tuple[tuple[str, str], ...] = ()
    files: tuple[FileLabel, ...] = ()
    variables: Any = None
    """The template's variables, with each classified value replaced by a hash or a marker."""
    submission: Submission | None = None
    """If this is set, the mail is sent as `mime`. The other fields are for display and for vendors that take fields."""
    mime: Annotated[SkipJsonSchema[InstanceOf[RawMime] | None], Field(exclude=True)] = None

    @property
    def has_attachments(self) -> bool:
        """Whether the attachment store holds anything for it."""
        return self.submission.body_in_attachments if self.submission else bool(self.files)


_JSON = TypeAdapter(EmailContent)


@dataclass(frozen=True, slots=True)
class ContentSealer:
    keyring: KeyRing

    def seal(self, content: EmailContent, message_id: int) -> bytes:
        """A submitted mail's headers and body follow the JSON, each after a NUL, which none of the three can hold.

        A release that cannot relay mail therefore fails to read it, and does not send a mail without its files.
        """
        plain = _JSON.dump_json(content)
        if content.mime:
            plain = b"\0".join((plain, content.mime.head, content.mime.body))
        # PostgreSQL cannot compress ciphertext, and HTML shrinks to a quarter at the quickest level.
        return BODIES.seal(self.keyring, zlib.compress(plain, 1), message_id=message_id)

    def open(self, sealed: bytes, message_id: int) -> EmailContent:
        fields, *mime = zlib.decompress(BODIES.open(self.keyring, sealed, message_id=message_id)).split(b"\0", 2)
        content = _JSON.validate_json(fields)
        return replace(content, mime=RawMime.from_head(*mime)) if mime else content
