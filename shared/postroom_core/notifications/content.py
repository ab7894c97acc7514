"""A notification's rendered content, and the encryption of that content and of its command."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from postroom.notifications import Notification, Severity
from postroom.wire.encoding import encode
from postroom_core.intake.decoder import decode_body
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.tables import NOTIFICATION_COMMANDS, NOTIFICATION_CONTENTS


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

    @staticmethod
    def from_json(stored: bytes) -> "NotificationContent":
        return _JSON.validate_json(stored)


_JSON = TypeAdapter(NotificationContent)


@dataclass(frozen=True, slots=True)
class NotificationSealer:
    keyring: KeyRing

    def seal_command(self, command: Notification, notification_id: int) -> bytes:
        """The recipients are left out, so that erasing a person never has to decrypt the command."""
        body = encode(command.model_copy(update={"recipients": []})).json
        return NOTIFICATION_COMMANDS.seal(self.keyring, body, id=notification_id)

    def open_command(self, sealed: bytes, notification_id: int) -> Notification:
        body = NOTIFICATION_COMMANDS.open(self.keyring, sealed, id=notification_id)
        return Notification.model_validate(decode_body(body).commands[0].fields)

    def open(self, sealed: bytes, delivery_id: int) -> NotificationContent:
        return NotificationContent.from_json(NOTIFICATION_CONTENTS.open(self.keyring, sealed, id=delivery_id))
