"""Sends push notifications. Each of a user's devices has its own delivery."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.accounts.account import PUSH, by_name
from postroom_core.delivery.channel import DeliveryResult, Finish
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome
from postroom_core.notifications.accounts import PUSH_APPS, PushApp, PushKind
from postroom_core.notifications.devices import disable_devices, open_token
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.account_channel import AccountChannel, PreparedMessage
from postroom_dispatcher.channels.adapter_cache import AdapterCache
from postroom_dispatcher.channels.push.apns import Apns
from postroom_dispatcher.channels.push.fcm import Fcm
from postroom_dispatcher.channels.push.gateway import DeadToken, Gateway, Push

_GATEWAYS: Mapping[PushKind, type[Gateway]] = {PushKind.APNS: Apns, PushKind.FCM: Fcm}
_LIVE_DEVICES = text("""
    SELECT id, user_id, token_sha256, sealed_token, now() FROM push_device WHERE id = ANY (:ids) AND disabled_at IS NULL
""")


def _make_gateway(app: PushApp, credentials: Credentials) -> Gateway:
    return _GATEWAYS[app.kind](app, credentials)


class PushChannel(AccountChannel[PushApp]):
    name = PUSH

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._keyring = runtime.keyring
        self._gateways = AdapterCache(runtime.credentials, _make_gateway, "credential")

    async def load_accounts(self, connection: AsyncConnection) -> dict[str, PushApp]:
        return by_name(await PUSH_APPS.load(connection))

    async def add_addresses(
        self, connection: AsyncConnection, messages: Mapping[int, PreparedMessage[PushApp]]
    ) -> Mapping[int, Push | Finish]:
        rows = await connection.execute(_LIVE_DEVICES, {"ids": [one.device_id for one in messages.values()]})
        # The user must match too, because a device that has changed hands must not get its previous owner's messages.
        devices = {(row.id, row.user_id): row for row in rows}
        pushes: dict[int, Push | Finish] = dict.fromkeys(messages, Finish(State.SUPPRESSED))
        for id, prepared in messages.items():
            if device := devices.get((prepared.device_id, prepared.message.user_id)):
                inherited = {field.name: getattr(prepared, field.name) for field in fields(prepared)}
                pushes[id] = Push(**inherited, token=open_token(self._keyring, device), loaded_at=device.now)
        return pushes

    async def deliver(self, prepared: PreparedMessage[PushApp]) -> Outcome:
        assert isinstance(prepared, Push)
        return await self._gateways.send(prepared.account, prepared)

    async def record(
        self, connection: AsyncConnection, results: Sequence[DeliveryResult[PreparedMessage[PushApp]]]
    ) -> None:
        await super().record(connection, results)
        dead_since = {
            push.device_id: result.outcome.since or push.loaded_at
            for result in results
            if isinstance(result.outcome, DeadToken) and isinstance(push := result.prepared, Push) and push.device_id
            # A fallback in the wrong FCM project does not know the token either, so its word switches no device off.
            if not push.through_fallback
        }
        if dead_since:
            await disable_devices(connection, dead_since)

    async def close(self) -> None:
        await self._gateways.close()
