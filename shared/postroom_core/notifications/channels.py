"""The channels that reach people, and the interface through which a package adds one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, JsonValue

from postroom_core.config.changes import ConfigModel, Slug
from postroom_core.delivery.outcome import Outcome
from postroom_core.runtime.credentials import Credentials, VariableName

ENTRY_POINT_GROUP = "postroom.channels"

IN_APP = "in_app"
EMAIL = "email"
PUSH = "push"
WEBHOOK = "webhook"
BUILT_IN = (IN_APP, EMAIL, PUSH, WEBHOOK)

# Work inside the database, which runs on the delivery engine like any channel.
FAN_OUT = "fan_out"
DIGEST = "digest"
DATABASE = "database"
"""The one destination of those two and of `in_app`."""

_RESERVED = (*BUILT_IN, FAN_OUT, DIGEST, "status_event", "webhook_inbox")

ChannelName = Annotated[Slug, BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)]


class Account(ConfigModel):
    name: Slug
    enabled: bool = True
    phi_allowed: bool = False
    max_connections: Annotated[int, Field(ge=1, le=1000)] = 20
    max_per_second: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    max_per_minute: Annotated[int, Field(ge=1, lt=2**31)] | None = None


class ChannelAccount(Account):
    """An entry of `channel_accounts`."""

    channel: ChannelName
    secret_env: VariableName | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """The channel's own. They are stored in clear, so never a secret."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelMessage:
    """A notification or a digest, rendered for one user."""

    id: str
    """The same on every attempt, so the other side can drop a repeat."""
    notification_id: str | None
    """None for a digest."""
    topic: str
    severity: str
    user_id: str
    address: str | None
    title: str
    body: str
    """Plain text. Like the title, it holds whatever producers sent: escape both for their place."""
    url: str | None
    payload: Mapping[str, Any]


class NotificationChannel(ABC):
    """Made once per account and dispatcher, and again when the account's settings change."""

    needs_address: ClassVar[bool] = False
    """Whether a user without an entry for this channel in `addresses` is skipped."""

    def __init__(self, account: ChannelAccount, credentials: Credentials) -> None:
        self.account = account
        self.credentials = credentials

    @abstractmethod
    async def send(self, message: ChannelMessage) -> Outcome:
        """Try once, within a bounded time. Up to `account.max_connections` calls run together.

        A `CredentialError` that escapes counts as an account fault, and any other exception as unknown.
        """

    async def close(self) -> None:  # noqa: B027
        """Release connections. No send is running."""


@cache
def plugin_channels() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP) if entry.name not in _RESERVED}


def interrupts(channel: str) -> bool:
    """Whether quiet hours and digests apply. An inbox waits to be opened, and a webhook wakes nobody."""
    return channel not in (IN_APP, WEBHOOK)
