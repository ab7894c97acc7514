"""Writing status events, in the transaction that causes them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.config.changes import Snapshot
from postroom_core.delivery.health import read_health
from postroom_core.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom_core.events.endpoints import Endpoint, load_endpoints
from postroom_core.events.types import EventBody, EventType

STATUS_EVENT_CHANNEL = "status_event"
# An endpoint that is down, disabled or removed must not gather events for ever.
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
    """Ids and codes. It is stored and sent in clear, so never an address or content."""


async def describe_messages(connection: AsyncConnection, message_ids: Collection[int]) -> dict[int, dict[str, object]]:
    """What every event says about its message."""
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
    def __init__(self, endpoints: Collection[Endpoint]) -> None:
        self._names = {type: [one.destination_for(type) for one in endpoints if one.wants(type)] for type in EventType}

    def want(self, type: EventType) -> bool:
        return bool(self._names[type])

    async def emit(self, connection: AsyncConnection, events: Iterable[StatusEvent]) -> None:
        addressed = [(event, name) for event in events for name in self._names[event.type]]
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
        """An event for each message, with `extra` added to its data."""
        if message_ids and self.want(type):
            described = await describe_messages(connection, message_ids)
            await self.emit(connection, [StatusEvent(type, {**data, **(extra or {})}) for data in described.values()])


async def endpoint_outages(connection: AsyncConnection) -> list[tuple[str, str]]:
    """Each enabled endpoint whose events wait for it, with the reason. The exchange has one for each type."""
    healths = await read_health(connection, STATUS_EVENT_CHANNEL)
    return [
        (endpoint.name, health.last_failure_reason or "no answer")
        for endpoint in (await load_endpoints(connection)).values()
        for name in endpoint.destinations
        if (health := healths.get(name)) and not health.healthy
    ]


async def _load_subscribers(connection: AsyncConnection) -> Subscribers:
    return Subscribers((await load_endpoints(connection)).values())


class StatusEvents:
    def __init__(self) -> None:
        self._snapshot = Snapshot(_load_subscribers)

    async def subscribers(self, connection: AsyncConnection) -> Subscribers:
        return await self._snapshot.current(connection)
