"""The push channel: one delivery for each device."""

from collections.abc import Mapping, Sequence
from dataclasses import fields

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.channel import DeliveryResult, Finish
from postroom_core.delivery.outcome import Outcome
from postroom_core.delivery.states import State
from postroom_core.notifications.accounts import PushApp, PushKind, load_push_apps
from postroom_core.notifications.channels import PUSH
from postroom_core.notifications.devices import disable_devices, open_token
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.account_channel import AccountChannel, PreparedMessage
from postroom_dispatcher.channels.push.apns import Apns
from postroom_dispatcher.channels.push.fcm import Fcm
from postroom_dispatcher.channels.push.gateway import DeadToken, Gateway, Push

_LIVE_DEVICES = text("""
    SELECT id, user_id, token_sha256, sealed_token, now() FROM push_device WHERE id = ANY (:ids) AND disabled_at IS NULL
""")


class PushChannel(AccountChannel[PushApp]):
    name = PUSH

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime, load_push_apps)
        self._runtime = runtime
        # One that new settings have replaced may still be sending, so all stay until the end.
        self._gateways: dict[PushApp, Gateway] = {}

    async def address(
        self, connection: AsyncConnection, parcels: Mapping[int, PreparedMessage[PushApp]]
    ) -> Mapping[int, Push | Finish]:
        rows = await connection.execute(_LIVE_DEVICES, {"ids": [parcel.device_id for parcel in parcels.values()]})
        # With the user: a device that has changed hands must not get what was meant for its last owner.
        devices = {(row.id, row.user_id): row for row in rows}
        prepared: dict[int, Push | Finish] = dict.fromkeys(parcels, Finish(State.SUPPRESSED))
        for id, parcel in parcels.items():
            if device := devices.get((parcel.device_id, parcel.message.user_id)):
                shared = {field.name: getattr(parcel, field.name) for field in fields(parcel)}
                prepared[id] = Push(**shared, token=open_token(self._runtime.keyring, device), loaded_at=device.now)
        return prepared

    async def deliver(self, parcel: PreparedMessage[PushApp]) -> Outcome:
        assert isinstance(parcel, Push)
        app = parcel.account
        if app not in self._gateways:
            self._gateways[app] = (Apns if app.kind is PushKind.APNS else Fcm)(app, self._runtime.credentials)
        return await self._gateways[app].send(parcel)

    async def record(
        self, connection: AsyncConnection, settled: Sequence[DeliveryResult[PreparedMessage[PushApp]]]
    ) -> None:
        await super().record(connection, settled)
        dead = {
            one.parcel.device_id: one.outcome.since or one.parcel.loaded_at
            for one in settled
            if isinstance(one.outcome, DeadToken) and isinstance(one.parcel, Push) and one.parcel.device_id
        }
        if dead:
            await disable_devices(connection, dead)

    async def close(self) -> None:
        for gateway in self._gateways.values():
            await gateway.close()
