"""The settings that every sending account has, whatever its channel."""

from typing import Annotated

from pydantic import Field

from postroom_core.config.sections import ConfigModel, Slug
from postroom_core.delivery.channel import Destination

# The built-in channels that send through accounts. An endpoint is an account of the webhook channel.
EMAIL = "email"
PUSH = "push"
WEBHOOK = "webhook"

_Limit = Annotated[int, Field(ge=1, lt=2**31)]


class Account(ConfigModel):
    """A mail provider, a push app, an endpoint, or an account of a plug-in channel."""

    name: Slug
    enabled: bool = True
    fallback: Slug | None = None
    phi_allowed: bool = False
    max_connections: Annotated[int, Field(ge=1, le=1000)] = 20
    max_per_second: _Limit | None = None
    max_per_minute: _Limit | None = None
    max_per_day: _Limit | None = None

    @property
    def variable_names(self) -> list[str]:
        """The environment variables that hold its secrets. A setting that ends in `_env` names one."""
        return [value for setting, value in self if setting.endswith("_env") and value]

    @property
    def destination(self) -> Destination:
        """The account as the delivery engine sees it."""
        return Destination(
            self.name,
            self.max_connections,
            max_per_second=self.max_per_second,
            max_per_minute=self.max_per_minute,
            max_per_day=self.max_per_day,
            fallback=self.fallback,
            enabled=self.enabled,
        )
