"""The engine with a channel that sends nothing, so that each test scripts its outcomes."""

import asyncio

import pytest
from sqlalchemy import select

from postroom.enums import Lane
from postroom_core.delivery import transitions
from postroom_core.delivery.channel import Channel, Destination
from postroom_core.delivery.engine import Engine
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_enqueue.relay import Relay
from postroom_schema.tables.delivery import delivery, delivery_attempt
from tests.support.waiting import until


class ScriptedChannel(Channel):
    name = "scripted"

    def __init__(self):
        self.known = {"main": Destination("main")}
        self.sent = []
        self.settled = []
        self.health_changes = []
        self.prepared = {}

    async def answer(self, delivery_id, destination):
        return Outcome(Verdict.ACCEPTED)

    async def destinations(self, connection):
        return self.known

    async def prepare(self, connection, ids, destination):
        found = {id: self.prepared.get(id, (id, destination)) for id in ids}
        for one in found.values():
            if isinstance(one, Exception):
                raise one
        return found

    async def send(self, parcel):
        self.sent.append(parcel)
        return await self.answer(*parcel)

    async def record(self, connection, settled):
        self.settled += settled

    async def health_changed(self, connection, destination, healthy):
        self.health_changes.append((destination, healthy))


class Deliveries:
    def __init__(self, database):
        self.database = database

    async def add(self, count=1, destination="main", lane=Lane.URGENT, **more):
        async with self.database.transaction() as connection:
            ids, _ = await transitions.reserve_ids(connection, count)
            new = [
                transitions.NewDelivery(id=id, channel="scripted", destination=destination, lane=lane, **more)
                for id in ids
            ]
            await transitions.add_deliveries(connection, new)
        return ids

    async def rows(self):
        async with self.database.autocommit() as connection:
            return (await connection.execute(select(delivery).order_by(delivery.c.id))).all()

    async def states(self):
        return [row.state for row in await self.rows()]

    async def attempts(self):
        async with self.database.autocommit() as connection:
            ordered = select(delivery_attempt).order_by(*delivery_attempt.primary_key)
            return (await connection.execute(ordered)).all()

    async def reach(self, *states):
        """Waits until the deliveries, in order, are in these states; one state stands for all of them."""

        async def reached():
            found = await self.states()
            return found == list(states) or (len(states) == 1 and set(found) == set(states))

        await until(reached)


@pytest.fixture
def channel():
    return ScriptedChannel()


@pytest.fixture
def deliveries(runtime):
    return Deliveries(runtime.database)


@pytest.fixture
def start_engine(broker, serve, channel, environ):
    environ["POSTROOM_RETRY_SECONDS"] = "0"

    async def relay_and_engine(runtime):
        await asyncio.gather(Relay(runtime).run(), Engine(runtime, [channel]).run())

    return lambda **variables: serve(relay_and_engine, **variables)
