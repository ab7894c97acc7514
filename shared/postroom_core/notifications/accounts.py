"""The accounts that carry notifications. Push apps and plug-ins' accounts share the `channel_account` table."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Choice
from postroom_core.accounts.account import PUSH, Account
from postroom_core.accounts.section import AccountSection
from postroom_core.config.sections import Remove, settings_json
from postroom_core.email.provider import PROVIDERS
from postroom_core.events.endpoints import ENDPOINTS
from postroom_core.notifications.channels import ChannelAccount
from postroom_core.runtime.credentials import VariableName
from postroom_core.runtime.settings import url_with_scheme
from postroom_schema.tables.configuration import channel_account

_Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
_Url = Annotated[str, url_with_scheme("https", "http"), AfterValidator(lambda url: url.rstrip("/"))]
_APNS_FIELDS = ("team_id", "key_id", "bundle_id")
# A device's token is valid only where all of these are the same as in the app that issued it.
_TOKEN_SCOPE = ("kind", "team_id", "bundle_id", "sandbox")


class PushKind(Choice):
    APNS = "apns"
    FCM = "fcm"


class PushApp(Account):
    """An entry of `push_apps`."""

    kind: PushKind
    secret_env: VariableName
    """The variable holds Apple's .p8 key, or Google's service account as JSON."""
    team_id: _Identifier | None = None
    key_id: _Identifier | None = None
    bundle_id: _Identifier | None = None
    sandbox: bool = False
    base_url: _Url | None = None

    @model_validator(mode="after")
    def _check_fields_of_kind(self) -> Self:
        missing = [name for name in _APNS_FIELDS if not getattr(self, name)]
        given = [name for name in (*_APNS_FIELDS, "sandbox") if getattr(self, name)]
        if self.kind is PushKind.APNS and missing:
            raise ValueError(f"an apns app needs {', '.join(missing)}")
        if self.kind is PushKind.FCM and given:
            raise ValueError(f"an fcm app has no {', '.join(given)}")
        return self

    @property
    def channel_name(self) -> str:
        return PUSH

    def fallback_problems(self, fallback: Self) -> Iterator[str]:
        if different := next((name for name in _TOKEN_SCOPE if getattr(self, name) != getattr(fallback, name)), None):
            yield f"it has another {different}, and a device's token works only for the app that issued it"


def _row(account: Account) -> dict[str, Any]:
    return {"channel": account.channel_name, "name": account.name, "settings": settings_json(account)}


PUSH_APPS = AccountSection[PushApp](
    table=channel_account,
    where=channel_account.c.channel == PUSH,
    row=_row,
    from_row=lambda row: PushApp(**row.settings),
    if_absent=Remove(),
)
CHANNEL_ACCOUNTS = AccountSection[ChannelAccount](
    table=channel_account,
    where=channel_account.c.channel != PUSH,
    row=_row,
    from_row=lambda row: ChannelAccount(**row.settings),
    if_absent=Remove(),
)


async def load_accounts(connection: AsyncConnection) -> list[Account]:
    """Returns the accounts of every channel that can carry notifications, including the disabled ones."""
    return [
        *await PROVIDERS.load(connection),
        *await PUSH_APPS.load(connection),
        *[endpoint for endpoint in await ENDPOINTS.load(connection) if endpoint.url],
        *await CHANNEL_ACCOUNTS.load(connection),
    ]
