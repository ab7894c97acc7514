"""Delivers status events to their endpoints, by a signed POST or on the events exchange."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.wire.publisher import BrokerError, Publisher, UnroutableError
from postroom_core.broker.topology import EVENTS_EXCHANGE
from postroom_core.config.cache import ConfigCache
from postroom_core.delivery.channel import Channel, Destination, Finish, Postpone
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.delivery.retries import RetryPolicy
from postroom_core.events.endpoints import STATUS_EVENT_CHANNEL, Endpoint, load_endpoints
from postroom_core.events.types import EventType
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import BrokerSettings
from postroom_dispatcher.channels.endpoint_poster import EndpointPoster

HOUR = 3600
_LOAD = text("SELECT id, type, body FROM status_event WHERE id = ANY (:ids)")


@dataclass(frozen=True, slots=True)
class OutgoingEvent:
    endpoint: Endpoint
    destination: str
    id: str
    type: str
    body: bytes


class StatusEventChannel(Channel[OutgoingEvent]):
    name = STATUS_EVENT_CHANNEL
    # Standard Webhooks suggests this schedule, which lasts about three days.
    retry_policy = RetryPolicy(
        retry_seconds=[5, 300, 1800, 2 * HOUR, 5 * HOUR, 10 * HOUR, 14 * HOUR, 20 * HOUR, 24 * HOUR], max_attempts=10
    )

    def __init__(self, runtime: Runtime) -> None:
        self._endpoints = ConfigCache(load_endpoints)
        self._poster = EndpointPoster(runtime)
        self._publisher = Publisher(runtime.settings(BrokerSettings).broker_url)

    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        destinations: dict[str, Destination] = {}
        for name, endpoint in (await self._endpoints.current(connection)).items():
            whole = endpoint.destination
            # Events may still wait under a type that was dropped, or from before the endpoint had a URL. Those
            # destinations are disabled and fall back to the endpoint itself.
            for part in map(endpoint.exchange_destination, EventType):
                destinations[part] = Destination(part, enabled=False, fallback=name)
            destinations |= {part: replace(whole, name=part, part_of=name) for part in endpoint.event_destinations}
            destinations[name] = whole
        return destinations

    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, OutgoingEvent | Finish | Postpone]:
        endpoint = (await self._endpoints.current(connection))[destination.partition(":")[0]]
        rows = await connection.execute(_LOAD, {"ids": ids})
        return {
            id: OutgoingEvent(endpoint, destination, f"evt_{id}", type, body.encode())
            if endpoint.url or endpoint.subscribes_to(type)
            else Finish(State.CANCELLED)
            for id, type, body in rows
        }

    async def send(self, event: OutgoingEvent) -> Outcome:
        if event.endpoint.url:
            return await self._poster.post(event.endpoint, event.id, event.body)
        try:
            await self._publisher.publish(EVENTS_EXCHANGE, event.type, event.body, message_id=event.id)
        except UnroutableError:
            # Events that were stored while the endpoint had a URL share one destination, whatever their type.
            cause = Cause.DELIVERY if event.destination == event.endpoint.name else Cause.CONNECTION
            detail = f"because no queue is bound to {EVENTS_EXCHANGE} for {event.type}"
            return Outcome(Verdict.TRANSIENT, "unroutable", detail, cause=cause)
        except BrokerError as error:
            return Outcome(Verdict.TRANSIENT, "broker", str(error), cause=Cause.CONNECTION)
        return Outcome(Verdict.ACCEPTED)

    async def close(self) -> None:
        await self._poster.close()
        await self._publisher.close()
