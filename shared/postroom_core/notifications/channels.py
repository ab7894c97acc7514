"""Names the channels that notifications use, and defines the interface through which a package adds one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, JsonValue

from postroom.commands import DEFAULT_TENANT
from postroom_core.accounts.account import EMAIL, PUSH, WEBHOOK, Account
from postroom_core.accounts.adapter import Adapter
from postroom_core.config.sections import Slug
from postroom_core.runtime.credentials import VariableName
from postroom_core.runtime.entry_points import EntryPointGroup

IN_APP = "in_app"
BUILT_IN = (IN_APP, EMAIL, PUSH, WEBHOOK)

# The fan-out and the closing of digests send nothing, but run on the delivery engine under these channel names.
FAN_OUT = "fan_out"
DIGEST = "digest"
DATABASE = "database"
"""The only destination of the fan-out, digest and in-app channels."""

_RESERVED = (*BUILT_IN, FAN_OUT, DIGEST, "status_event", "webhook_inbox")

ChannelName = Annotated[Slug, BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)]


class ChannelAccount(Account):
    """An entry of `channel_accounts`."""

    channel: ChannelName
    secret_env: VariableName | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """The channel's own settings. They are stored unencrypted, so they must hold no secret."""

    @property
    def channel_name(self) -> str:
        return self.channel

    def problems(self) -> Iterator[str]:
        if self.channel not in PLUGIN_CHANNELS.names:
            yield f"no installed package adds that channel; found {', '.join(PLUGIN_CHANNELS.names) or 'none'}"


@dataclass(frozen=True, slots=True, kw_only=True)
class ChannelMessage:
    """A notification or a digest, rendered for one user."""

    id: str
    """It is the same on every attempt, so that the receiver can drop a repeat."""
    notification_id: str | None
    """It is None for a digest and for a test."""
    topic: str
    severity: str
    tenant: str = DEFAULT_TENANT
    user_id: str
    """It is unique only within the tenant."""
    address: str | None
    title: str
    body: str
    """The body and the title are plain text from producers. Escape both for the format that you send."""
    url: str | None
    payload: Mapping[str, Any]


class NotificationChannel(Adapter[ChannelAccount, ChannelMessage]):
    """Sends notifications through one account of a plug-in channel. `Adapter` describes its life cycle."""

    needs_address: ClassVar[bool] = False
    """Whether to skip users who have no entry for this channel in their `addresses`."""


PLUGIN_CHANNELS = EntryPointGroup[NotificationChannel]("postroom.channels", reserved=_RESERVED)
