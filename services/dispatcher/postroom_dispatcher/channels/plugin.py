"""Runs a plug-in's channel on the delivery engine."""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.channel import Finish
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome
from postroom_core.mime.scrubber import scrub
from postroom_core.notifications.accounts import CHANNEL_ACCOUNTS
from postroom_core.notifications.channels import PLUGIN_CHANNELS, ChannelAccount, NotificationChannel
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.entry_points import PluginError
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.account_channel import AccountChannel, PreparedMessage
from postroom_dispatcher.channels.adapter_cache import AdapterCache


def needs_address(channel: str) -> bool:
    """It is false for a built-in channel, and for a broken package, whose messages then wait with `no_channel`."""
    try:
        return PLUGIN_CHANNELS.load(channel).needs_address
    except PluginError:
        return False


class PluginChannel(AccountChannel[ChannelAccount]):
    def __init__(self, runtime: Runtime, name: str) -> None:
        super().__init__(runtime, CHANNEL_ACCOUNTS)
        self.name = name
        self._adapters = AdapterCache(runtime.credentials, self._make_adapter, "no_channel")

    def _make_adapter(self, account: ChannelAccount, credentials: Credentials) -> NotificationChannel:
        """The package is imported only now, so that a broken one holds its own deliveries and stops nothing else."""
        return PLUGIN_CHANNELS.load(self.name)(account, credentials)

    async def add_addresses(
        self, connection: AsyncConnection, messages: Mapping[int, PreparedMessage[ChannelAccount]]
    ) -> Mapping[int, PreparedMessage[ChannelAccount] | Finish]:
        if not needs_address(self.name):
            return messages
        return {id: one if one.message.address else Finish(State.SUPPRESSED) for id, one in messages.items()}

    async def deliver(self, prepared: PreparedMessage[ChannelAccount]) -> Outcome:
        message = prepared.message
        outcome = await self._adapters.send(prepared.account, message)
        # The reply may quote the message, and its detail is stored unencrypted.
        private = [message.title, message.body, message.url or "", message.address or ""]
        return replace(outcome, detail="" if prepared.classified else scrub(outcome.detail, private), recipients={})

    async def close(self) -> None:
        await self._adapters.close()
