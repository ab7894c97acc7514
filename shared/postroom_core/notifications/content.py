"""What notifications say, and how that is kept encrypted."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from postroom.notifications import Notification, Severity
from postroom.wire.encoding import encode
from postroom_core.intake.decoder import decode_body
from postroom_core.runtime.keyring import KeyRing


@dataclass(frozen=True, slots=True, kw_only=True)
class NotificationContent:
    """Rendered for one channel. Stored as JSON under these names: a new field needs a default, and none is renamed."""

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


_JSON = TypeAdapter(NotificationContent)


def as_json(content: NotificationContent) -> bytes:
    return _JSON.dump_json(content, exclude_defaults=True)


class NotificationSealer:
    def __init__(self, keyring: KeyRing) -> None:
        self._commands = keyring.subkeys("notification_command")
        self._contents = keyring.subkeys("notification_content")

    def seal_command(self, command: Notification, notification_id: int) -> bytes:
        """Without its recipients, so that erasing a person need not open it."""
        return self._commands.seal(encode(command.model_copy(update={"recipients": []})).json, notification_id)

    def open_command(self, sealed: bytes, notification_id: int) -> Notification:
        return Notification.model_validate(decode_body(self._commands.open(sealed, notification_id)).commands[0].fields)

    def seal(self, content_json: bytes, delivery_id: int) -> bytes:
        """A digest's items are bound to the digest's delivery."""
        return self._contents.seal(content_json, delivery_id)

    def open(self, sealed: bytes, delivery_id: int) -> NotificationContent:
        return _JSON.validate_json(self._contents.open(sealed, delivery_id))
