"""Push apps and the accounts of plug-in channels."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Choice
from postroom_core.notifications.channels import PUSH, Account, ChannelAccount
from postroom_core.runtime.credentials import VariableName
from postroom_core.runtime.settings import url_with_scheme
from postroom_schema.tables.notifications_configuration import channel_account

_Identifier = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
_Url = Annotated[str, url_with_scheme("https", "http"), AfterValidator(lambda url: url.rstrip("/"))]
_APNS_FIELDS = ("team_id", "key_id", "bundle_id")


class PushKind(Choice):
    APNS = "apns"
    FCM = "fcm"


class PushApp(Account):
    """An entry of `push_apps`."""

    kind: PushKind
    secret_env: VariableName
    """Holds Apple's .p8 key, or Google's service account as JSON."""
    team_id: _Identifier | None = None
    key_id: _Identifier | None = None
    bundle_id: _Identifier | None = None
    sandbox: bool = False
    base_url: _Url | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind is PushKind.APNS and (missing := [name for name in _APNS_FIELDS if not getattr(self, name)]):
            raise ValueError(f"an apns app needs {', '.join(missing)}")
        if self.kind is PushKind.FCM and (
            extra := [name for name in (*_APNS_FIELDS, "sandbox") if getattr(self, name)]
        ):
            raise ValueError(f"an fcm app has no {', '.join(extra)}")
        return self


async def load_push_apps(connection: AsyncConnection) -> dict[str, PushApp]:
    rows = await connection.execute(select(channel_account).filter_by(channel=PUSH))
    return {row.name: PushApp.model_validate(row.settings) for row in rows}


async def load_channel_accounts(connection: AsyncConnection) -> dict[tuple[str, str], ChannelAccount]:
    """By channel and name."""
    rows = await connection.execute(select(channel_account).where(channel_account.c.channel != PUSH))
    return {(row.channel, row.name): ChannelAccount.model_validate(row.settings) for row in rows}
