"""Announces due deliveries to the dispatchers. Any number may run, and nothing is ever marked as published."""

import asyncio
from itertools import groupby

from postroom.broker.publisher import Publisher
from postroom.broker.topology import due_queue
from postroom.choices import Lane
from postroom.delivery.due_events import ANNOUNCE_WINDOW, DueEvent
from postroom.delivery.transitions import DUE_TOPIC, announce_due
from postroom.logs import describe, log
from postroom.service.listening import listen
from postroom.service.loops import AFTER_FAILURE_SECONDS, wait_for_event
from postroom.service.runtime import Runtime
from postroom.settings import BrokerSettings

# What a lost event costs.
REPEAT_SECONDS = 5.0
# Small enough to spread a burst over several dispatchers.
IDS_PER_EVENT = 100
# No commit tells of a retry that falls due, or of room in a window. The wait doubles while nothing is found.
SHORTEST_POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 0.25
# Each look reads a whole window, so under load there is a pause, in proportion to what the last one found.
PAUSE_PER_DELIVERY_SECONDS = 0.0001


class Relay:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._database = runtime.database
        self._publisher = Publisher(runtime.settings(BrokerSettings).broker_url)
        self._committed = asyncio.Event()

    async def run(self) -> None:
        listening = asyncio.create_task(listen(self._database, DUE_TOPIC, lambda _: self._committed.set()))
        poll = SHORTEST_POLL_SECONDS
        try:
            while not self._runtime.stopping.is_set():
                self._committed.clear()
                try:
                    announced = await self.run_once()
                except Exception as error:
                    log.warning("loop_failed", loop="relay", **describe(error))
                    await wait_for_event(self._runtime.stopping, AFTER_FAILURE_SECONDS)
                    continue
                poll = SHORTEST_POLL_SECONDS if announced else min(poll * 2, LONGEST_POLL_SECONDS)
                await asyncio.sleep(min(announced * PAUSE_PER_DELIVERY_SECONDS, SHORTEST_POLL_SECONDS))
                await wait_for_event(self._committed, poll)
        finally:
            listening.cancel()
            await asyncio.wait([listening])
            await self.close()

    async def run_once(self) -> int:
        """How many deliveries it announced."""
        async with self._database.autocommit() as connection:
            due = await announce_due(connection, ANNOUNCE_WINDOW, REPEAT_SECONDS)
        events = []
        for (channel, destination, lane), line in groupby(due, key=lambda row: row[:3]):
            pairs = [(row.id, row.attempt) for row in line]
            events += [
                DueEvent(
                    channel=channel, destination=destination, lane=Lane(lane), deliveries=pairs[at : at + IDS_PER_EVENT]
                )
                for at in range(0, len(pairs), IDS_PER_EVENT)
            ]
        await asyncio.gather(*map(self._publish, events))
        return len(due)

    async def _publish(self, event: DueEvent) -> None:
        await self._publisher.publish("", due_queue(event.channel, event.lane).name, event.model_dump_json().encode())

    async def close(self) -> None:
        await self._publisher.close()
