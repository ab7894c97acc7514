"""A command together with how it came."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from postroom.commands import MAX_KEY_LENGTH
from postroom.enums import Lane
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.intake.decoder import DecodedCommand
from postroom_core.templates.render_worker import WorkerResults

if TYPE_CHECKING:
    # It loads the locale data, which most commands of the command line never need.
    from postroom_core.templates.language.variables import Classification


def new_receipt() -> bytes:
    return os.urandom(16)


@dataclass(frozen=True, slots=True, eq=False)
class Command:
    decoded: DecodedCommand
    producer: str = DEFAULT_PRODUCER
    lane: Lane = Lane.URGENT
    message_id: str | None = None
    """The carrier's own id, such as AMQP's. Together with the content it serves as a key when there is none."""
    position: int = 0
    """In its array, so that two equal commands in one message are two mails."""
    receipt: bytes = field(default_factory=new_receipt)
    """The key of last resort: it makes a second try safe when the answer to a commit was lost."""
    request_key: str | None = None
    """The HTTP header Idempotency-Key, if the receipt was made from it."""
    renderings: WorkerResults = field(default_factory=WorkerResults)
    provider_is_configured: bool = False
    """A topic chose the provider. Nobody would hear a refusal, so a disabled one fails over."""
    classes: Mapping[str, "Classification"] = field(default_factory=dict)
    """The values in it that its topic classifies, by dotted name."""

    @property
    def fields(self) -> dict[str, Any]:
        return self.decoded.fields

    @property
    def key(self) -> str | None:
        key = self.fields.get("idempotency_key")
        return key if isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH else None


def with_receipt(commands: Iterable[Command], receipt: bytes) -> list[Command]:
    """The commands of one message, each with a receipt of its own that follows from the message's."""
    return [
        replace(command, receipt=hashlib.sha256(receipt + at.to_bytes(4)).digest() if at else receipt)
        for at, command in enumerate(commands)
    ]
