"""Runs a channel that a package has added on the delivery engine."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.channel import Finish
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.delivery.states import State
from postroom_core.mime.scrubber import scrub
from postroom_core.notifications.accounts import load_channel_accounts
from postroom_core.notifications.channels import ChannelAccount, NotificationChannel
from postroom_core.runtime.credentials import CredentialError
from postroom_core.runtime.logs import describe_error
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.account_channel import AccountChannel, PreparedMessage


class PluginChannel(AccountChannel[ChannelAccount]):
    def __init__(self, runtime: Runtime, name: str, plugin: type[NotificationChannel]) -> None:
        super().__init__(runtime, self._own_accounts)
        self.name = name
        self._plugin = plugin
        self._credentials = runtime.credentials
        # By their settings. One that has been replaced may still be sending, so all stay until the end.
        self._made: dict[str, NotificationChannel] = {}

    async def _own_accounts(self, connection: AsyncConnection) -> dict[str, ChannelAccount]:
        return {one.name: one for one in (await load_channel_accounts(connection)).values() if one.channel == self.name}

    async def address(
        self, connection: AsyncConnection, parcels: Mapping[int, PreparedMessage[ChannelAccount]]
    ) -> Mapping[int, PreparedMessage[ChannelAccount] | Finish]:
        return {
            id: Finish(State.SUPPRESSED) if self._plugin.needs_address and not parcel.message.address else parcel
            for id, parcel in parcels.items()
        }

    async def deliver(self, parcel: PreparedMessage[ChannelAccount]) -> Outcome:
        account, message = parcel.account, parcel.message
        if (settings := account.model_dump_json()) not in self._made:
            try:
                self._made[settings] = self._plugin(account, self._credentials)
            except Exception as error:
                failure = describe_error(error)
                return Outcome(
                    Verdict.ACCOUNT_FAULT, "no_channel", failure.get("reason", failure["error"]), cause=Cause.LOGIN
                )
        outcome = await self._made[settings].send(message)
        private = [message.title, message.body, message.url or "", message.address or ""]
        with suppress(CredentialError):
            private += [self._credentials.read(account.secret_env)] if account.secret_env else []
        detail = "" if parcel.classified else scrub(outcome.detail, private)
        return replace(outcome, detail=detail, recipients={})

    async def close(self) -> None:
        for channel in self._made.values():
            await channel.close()
