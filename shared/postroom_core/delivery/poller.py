"""Fetches due deliveries from PostgreSQL when an event was lost or the broker is down, and fetches probes."""

from collections.abc import Mapping, Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.failover import read_routing_table
from postroom_core.delivery.model import Priority
from postroom_core.delivery.queues import MIN_WINDOW, find_oldest, find_overdue_queues, find_probes
from postroom_core.delivery.routing import Candidate, RoutingTable
from postroom_core.delivery.scheduler import ChannelScheduler
from postroom_core.runtime.resources import Runtime

POLL_SECONDS = 0.25
# A poll reads this many for each destination and priority, which is enough to keep a dispatcher busy.
POLL_WINDOW = 300
POLLS_PER_BUSY_FETCH = 4
# A scheduler that is busy with a queue waits this long before it takes deliveries announced to another replica.
BUSY_GRACE_SECONDS = 5


class Poller:
    def __init__(self, runtime: Runtime, channels: Mapping[str, ChannelScheduler]) -> None:
        self._runtime = runtime
        self._channels = channels
        self._polls = 0
        self._had_no_route: set[tuple[str, str, int]] = set()

    async def run_once(self) -> None:
        if self._runtime.blocking_checks:
            return
        self._polls += 1
        without_route: set[tuple[str, str, int]] = set()
        async with self._runtime.database.autocommit() as connection:
            routing: dict[str, RoutingTable] = {}
            for channel, name, priorities in await find_overdue_queues(connection):
                if channel in self._channels:
                    if channel not in routing:
                        routing[channel] = await read_routing_table(connection, self._channels[channel].sender.channel)
                    routed = [one for one in priorities if routing[channel].route(Candidate(name, Priority(one)))]
                    without_route |= {(channel, name, priority) for priority in priorities if priority not in routed}
                    for priority in routed:
                        await self._fetch(connection, channel, name, priority)
                    await self._fetch_probes(connection, routing[channel], channel, name, priorities)
        self._had_no_route = without_route

    async def _fetch(self, connection: AsyncConnection, channel: str, name: str, priority: int) -> None:
        scheduler = self._channels[channel]
        # A busy scheduler needs only the front of each queue, now and then, so that every producer gets its turns.
        window = MIN_WINDOW if scheduler[name].backlog(priority) > POLL_WINDOW else POLL_WINDOW
        if window < POLL_WINDOW and self._polls % POLLS_PER_BUSY_FETCH:
            return
        for due, overdue in await find_oldest(connection, channel, name, [priority], window):
            busy = due.priority > Priority.SECURITY and scheduler[name].is_busy(due)
            # Schedulers drop their hints while an account is unusable, so no replica still has this one.
            if (channel, name, due.priority) in self._had_no_route or overdue > (BUSY_GRACE_SECONDS if busy else 0):
                scheduler.offer([due])

    async def _fetch_probes(
        self, connection: AsyncConnection, routing: RoutingTable, channel: str, name: str, priorities: Sequence[int]
    ) -> None:
        # No delivery may probe sooner than a new one. If a new one may not, there is no need to search.
        if wanted := [one for one in priorities if routing.probe_route(Candidate(name, Priority(one)))]:
            best = await find_probes(connection, channel, name, wanted)
            oldest = [due for due, _ in await find_oldest(connection, channel, name, wanted, 1)]
            self._channels[channel].offer({*best, *oldest}, reroute=True)
