"""Sends push notifications. Each of a user's devices has its own delivery."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.accounts.account import PUSH
from postroom_core.delivery.channel import DeliveryResult, Finish
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome
from postroom_core.notifications.accounts import PUSH_APPS, PushApp, PushKind
from postroom_core.notifications.devices import disable_devices
from postroom_core.notifications.user_keys import user_key
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.tables import PUSH_TOKENS
from postroom_dispatcher.channels.account_channel import AccountChannel
from postroom_dispatcher.channels.adapter_cache import AdapterCache
from postroom_dispatcher.channels.push.apns import Apns
from postroom_dispatcher.channels.push.fcm import Fcm
from postroom_dispatcher.channels.push.gateway import DeadToken, Gateway, Push

_LIVE_DEVICES = text("""
    SELECT id, user_id, token_sha256, sealed_token FROM push_device WHERE id = ANY (:ids) AND disabled_at IS NULL
""")


def _make_gateway(app: PushApp, credentials: Credentials) -> Gateway:
    return Apns(app, credentials) if app.kind is PushKind.APNS else Fcm(app, credentials)


class PushChannel(AccountChannel[PushApp]):
    name = PUSH

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, PUSH_APPS)
        self._keyring = runtime.keyring
        self._gateways = AdapterCache(runtime.credentials, _make_gateway, "credential")

    async def add_addresses(
        self, connection: AsyncConnection, messages: Mapping[int, Push]
    ) -> Mapping[int, Push | Finish]:
        rows = await connection.execute(_LIVE_DEVICES, {"ids": [one.device_id for one in messages.values()]})
        # The user must match too, because a device that has changed hands must not get its previous owner's messages.
        devices = {(row.id, row.user_id): row for row in rows}
        pushes: dict[int, Push | Finish] = dict.fromkeys(messages, Finish(State.SUPPRESSED))
        for id, prepared in messages.items():
            user = user_key(prepared.message.tenant, prepared.message.user_id)
            if device := devices.get((prepared.device_id, user)):
                message = replace(prepared.message, address=PUSH_TOKENS.open_row(self._keyring, device).decode())
                pushes[id] = replace(prepared, message=message)
        return pushes

    async def deliver(self, prepared: Push) -> Outcome:
        return await self._gateways.send(prepared.account, prepared)

    async def record(self, connection: AsyncConnection, results: Sequence[DeliveryResult[Push]]) -> None:
        await super().record(connection, results)
        dead_since = {
            push.device_id: result.outcome.since or push.loaded_at
            for result in results
            if isinstance(result.outcome, DeadToken) and (push := result.prepared) and push.device_id
            # A fallback in the wrong FCM project does not know the token either, so its answer disables no device.
            if not push.through_fallback
        }
        if dead_since:
            await disable_devices(connection, dead_since)

    async def close(self) -> None:
        await self._gateways.close()
