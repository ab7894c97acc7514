"""Stores status events for their subscribers, in the transaction that causes them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.accounts.account import enabled_chain
from postroom_core.config.cache import ConfigCache
from postroom_core.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom_core.events.endpoints import STATUS_EVENT_CHANNEL, Endpoint, load_endpoints
from postroom_core.events.types import EventBody, EventType

# Events expire, so that they do not pile up for an endpoint that is down, disabled or removed.
LIFETIME = timedelta(days=7)

_STORE = text("""
    INSERT INTO status_event (id, type, body)
    SELECT * FROM unnest(CAST(:ids AS bigint[]), CAST(:types AS text[]), CAST(:bodies AS text[]))
""")
_MESSAGES = text("""
    SELECT id, rfc_message_id, producer, idempotency_key, category, template, linked_table, linked_id
    FROM email_message WHERE id = ANY (:ids)
""")


@dataclass(frozen=True, slots=True)
class StatusEvent:
    type: EventType
    data: Mapping[str, object]
    """It is stored and sent unencrypted, so it may hold ids and codes, but never an address or content."""


async def describe_messages(connection: AsyncConnection, message_ids: Collection[int]) -> dict[int, dict[str, object]]:
    """Returns the fields that every event about a message holds, by the message's id."""
    return {
        row.id: {
            "message_id": str(row.id),
            "rfc_message_id": row.rfc_message_id,
            "producer": row.producer,
            "idempotency_key": row.idempotency_key,
            "category": row.category,
            "template": row.template,
            "linked_record": None if row.linked_id is None else {"table": row.linked_table, "id": row.linked_id},
        }
        for row in await connection.execute(_MESSAGES, {"ids": list(message_ids)})
    }


class Subscribers:
    def __init__(self, endpoints: Mapping[str, Endpoint]) -> None:
        # A disabled endpoint still gets new events if a fallback can take them.
        active = [endpoint for name, endpoint in endpoints.items() if enabled_chain(endpoints, name)]
        self._destinations = {
            type: [one.destination_for(type) for one in active if one.subscribes_to(type)] for type in EventType
        }

    def want(self, type: EventType) -> bool:
        return bool(self._destinations[type])

    async def emit(self, connection: AsyncConnection, events: Iterable[StatusEvent]) -> None:
        addressed = [(event, name) for event in events for name in self._destinations[event.type]]
        if not addressed:
            return
        ids, now = await reserve_ids(connection, len(addressed))
        deliveries, bodies = [], []
        for id, (event, name) in zip(ids, addressed, strict=True):
            deliveries.append(
                NewDelivery(
                    id=id, channel=STATUS_EVENT_CHANNEL, destination=name, lane=Lane.BULK, expires_at=now + LIFETIME
                )
            )
            bodies.append(EventBody(id=f"evt_{id}", type=event.type, timestamp=now, data=event.data).model_dump_json())
        await add_deliveries(connection, deliveries)
        await connection.execute(
            _STORE, {"ids": ids, "types": [event.type for event, _ in addressed], "bodies": bodies}
        )

    async def emit_for_messages(
        self,
        connection: AsyncConnection,
        type: EventType,
        message_ids: Sequence[int],
        extra: Mapping[str, object] | None = None,
    ) -> None:
        """Stores one event for each message, with `extra` added to its data."""
        if message_ids and self.want(type):
            described = await describe_messages(connection, message_ids)
            await self.emit(connection, [StatusEvent(type, {**data, **(extra or {})}) for data in described.values()])


async def _load_subscribers(connection: AsyncConnection) -> Subscribers:
    return Subscribers(await load_endpoints(connection))


class StatusEvents:
    """Caches the subscribers until the configuration changes."""

    def __init__(self) -> None:
        self._cache = ConfigCache(_load_subscribers)

    async def subscribers(self, connection: AsyncConnection) -> Subscribers:
        return await self._cache.current(connection)
