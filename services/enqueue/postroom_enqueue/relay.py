"""Announces due deliveries to the dispatchers. Any number of relays may run, and dispatchers also poll."""

import asyncio
from itertools import groupby

from postroom.enums import Lane
from postroom.wire.publisher import Publisher
from postroom_core.accounts.account import EMAIL
from postroom_core.broker.topology import due_queue
from postroom_core.delivery.queues import ANNOUNCE_WINDOW, DueEvent
from postroom_core.delivery.transitions import DUE_TOPIC, announce_due
from postroom_core.runtime.listener import listen
from postroom_core.runtime.loops import AFTER_FAILURE_SECONDS, repeat, wait_for_event
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import BrokerSettings

# This is small enough to spread a burst over several dispatchers.
IDS_PER_EVENT = 100
# Nothing notifies us when a retry falls due or a window has room, so we also poll. The wait doubles while idle.
SHORTEST_POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 0.25
# Each query reads a whole window, so under load the relay pauses in proportion to what the last query found.
PAUSE_PER_DELIVERY_SECONDS = 0.0001

_EMPTY_EVENT = DueEvent(channel=EMAIL, destination="", lane=Lane.URGENT, deliveries=[])


class Relay:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._database = runtime.database
        self._publisher = Publisher(runtime.settings(BrokerSettings).broker_url)
        self._committed = asyncio.Event()
        self._broker_works = True
        self._poll_seconds = SHORTEST_POLL_SECONDS

    async def run(self) -> None:
        listening = asyncio.create_task(listen(self._database, DUE_TOPIC, lambda _: self._committed.set()))
        try:
            await repeat("relay", self._announce_and_wait, AFTER_FAILURE_SECONDS, self._runtime.stopping)
        finally:
            listening.cancel()
            await asyncio.wait([listening])
            await self._publisher.close()

    async def _announce_and_wait(self) -> bool:
        self._committed.clear()
        announced = await self.run_once()
        self._poll_seconds = SHORTEST_POLL_SECONDS if announced else min(self._poll_seconds * 2, LONGEST_POLL_SECONDS)
        await asyncio.sleep(min(announced * PAUSE_PER_DELIVERY_SECONDS, SHORTEST_POLL_SECONDS))
        await wait_for_event(self._committed, self._poll_seconds)
        return True

    async def run_once(self) -> int:
        if not self._broker_works:
            # Test the broker first, because dispatchers wait a few seconds before fetching an announced delivery.
            await self._publish(_EMPTY_EVENT)
        async with self._database.autocommit() as connection:
            due = await announce_due(connection, ANNOUNCE_WINDOW)
        queues = [list(one) for _, one in groupby(due, key=lambda row: row[:4])]
        parts = [one[at : at + IDS_PER_EVENT] for one in queues for at in range(0, len(one), IDS_PER_EVENT)]
        self._broker_works = False
        await asyncio.gather(*(self._publish(DueEvent.of(part)) for part in parts))
        self._broker_works = True
        return len(due)

    async def _publish(self, event: DueEvent) -> None:
        await self._publisher.publish("", due_queue(event.channel, event.lane).name, event.model_dump_json().encode())
