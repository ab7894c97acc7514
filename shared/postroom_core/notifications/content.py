"""A notification's rendered content, and the encryption of that content and of its command."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from postroom.notifications import Notification, Severity
from postroom.wire.encoding import encode
from postroom_core.intake.decoder import decode_body
from postroom_core.runtime.keyring import KeyRing


@dataclass(frozen=True, slots=True, kw_only=True)
class NotificationContent:
    """The content for one channel. It is stored as JSON, so never rename a field, and give a new one a default."""

    severity: Severity
    title: str
    body: str
    markdown: str | None = None
    url: str | None = None
    payload: dict[str, Any] = field(default_factory=dict)
    classified: bool = False
    template: str | None = None
    template_version: int | None = None
    known_classified: tuple[str, ...] = ()
    """The names that its topic classified when it was rendered."""

    def to_json(self) -> bytes:
        return _JSON.dump_json(self, exclude_defaults=True)


_JSON = TypeAdapter(NotificationContent)


class NotificationSealer:
    def __init__(self, keyring: KeyRing) -> None:
        self._commands = keyring.subkeys("notification_command")
        self._contents = keyring.subkeys("notification_content")

    def seal_command(self, command: Notification, notification_id: int) -> bytes:
        """The recipients are left out, so that erasing a person never has to decrypt the command."""
        return self._commands.seal(encode(command.model_copy(update={"recipients": []})).json, notification_id)

    def open_command(self, sealed: bytes, notification_id: int) -> Notification:
        return Notification.model_validate(decode_body(self._commands.open(sealed, notification_id)).commands[0].fields)

    def seal(self, content_json: bytes, delivery_id: int) -> bytes:
        """For an item of a digest, `delivery_id` is the digest's id."""
        return self._contents.seal(content_json, delivery_id)

    def open(self, sealed: bytes, delivery_id: int) -> NotificationContent:
        return _JSON.validate_json(self._contents.open(sealed, delivery_id))
