"""What the channels that send through an account share."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.changes import Snapshot
from postroom_core.delivery.channel import Channel, DeliveryResult, Destination, Finish
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.events.endpoints import Endpoint
from postroom_core.notifications.catalog import load_catalog
from postroom_core.notifications.channels import Account, ChannelMessage
from postroom_core.notifications.content import NotificationSealer
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.destinations import destination_of
from postroom_dispatcher.channels.last_check import LastCheck, record_withheld

A = TypeVar("A", bound=Account | Endpoint)

_LOAD = text("""
    SELECT message.*, expires_at, addresses ->> :channel AS address
    FROM notification_message AS message JOIN delivery USING (id) JOIN notification_user USING (user_id)
    WHERE message.id = ANY (:ids) AND delivery.id = ANY (:ids)
""")


@dataclass(frozen=True, slots=True)
class PreparedMessage(Generic[A]):
    account: A
    message: ChannelMessage
    classified: bool
    created_at: datetime
    expires_at: datetime | None
    device_id: int | None


class AccountChannel(Channel[PreparedMessage[A]]):
    def __init__(self, runtime: Runtime, load: Callable[[AsyncConnection], Awaitable[Mapping[str, A]]]) -> None:
        self._accounts = Snapshot(load)
        self._catalogs = Snapshot(load_catalog)
        self._last_check = LastCheck(runtime)
        self._sealer = NotificationSealer(runtime.keyring)

    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        return {name: destination_of(account) for name, account in (await self._accounts.current(connection)).items()}

    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, PreparedMessage[A] | Finish]:
        withheld = await self._last_check.withheld(connection, self.name, ids)
        parcels = await self._load(connection, [id for id in ids if id not in withheld], destination)
        return {**await self.address(connection, parcels), **withheld}

    async def address(
        self, connection: AsyncConnection, parcels: Mapping[int, PreparedMessage[A]]
    ) -> Mapping[int, PreparedMessage[A] | Finish]:
        """Add what this channel needs to reach each user, and finish those that it can no longer reach."""
        return parcels

    async def _load(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> dict[int, PreparedMessage[A]]:
        account = (await self._accounts.current(connection))[destination]
        catalog = await self._catalogs.current(connection)
        parcels = {}
        for row in (await connection.execute(_LOAD, {"ids": ids, "channel": self.name})).all():
            content = catalog.fit_waiting(self._sealer.open(row.sealed_content, row.id), row.topic, account.phi_allowed)
            message = ChannelMessage(
                id=str(row.id),
                notification_id=row.notification_id and str(row.notification_id),
                topic=row.topic,
                severity=content.severity.value,
                user_id=row.user_id,
                address=row.address,
                title=content.title,
                body=content.body,
                url=content.url,
                payload=content.payload,
            )
            parcels[row.id] = PreparedMessage(
                account, message, content.classified, row.created_at, row.expires_at, row.device_id
            )
        return parcels

    async def send(self, parcel: PreparedMessage[A]) -> Outcome:
        if parcel.classified and not parcel.account.phi_allowed:
            detail = f"{parcel.account.name} is no longer phi_allowed"
            return Outcome(Verdict.PERMANENT, "phi_not_allowed", detail, cause=Cause.DELIVERY)
        return await self.deliver(parcel)

    async def record(self, connection: AsyncConnection, settled: Sequence[DeliveryResult[PreparedMessage[A]]]) -> None:
        await record_withheld(connection, settled)

    @abstractmethod
    async def deliver(self, parcel: PreparedMessage[A]) -> Outcome: ...
