"""Finds in PostgreSQL what the broker has not brought: after a lost event, while it is away, and for probes."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.failover import read_accounts
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.routing import AccountStates, Candidate
from postroom_core.delivery.scheduler import Schedulers
from postroom_core.delivery.waiting import SMALLEST_SHARE, find_heads, find_lingering, find_probes
from postroom_core.runtime.resources import Runtime

POLL_SECONDS = 0.25
# For each destination and priority, so a poll a few times a second keeps up with a busy dispatcher.
WINDOW = 300
BUSY_POLLS = 4
# A scheduler that has work of a line leaves the rest to the replica that was told of it, but only for this long.
BUSY_PATIENCE_SECONDS = 5


class Poller:
    def __init__(self, runtime: Runtime, channels: Mapping[str, Schedulers[Any]]) -> None:
        self._runtime = runtime
        self._channels = channels
        self._polls = 0
        self._were_held: set[tuple[str, str, int]] = set()

    async def run_once(self) -> None:
        if self._runtime.unfit:
            return
        self._polls += 1
        held: set[tuple[str, str, int]] = set()
        async with self._runtime.database.autocommit() as connection:
            accounts: dict[str, AccountStates] = {}
            for channel, name, priorities in await find_lingering(connection):
                if channel in self._channels:
                    if channel not in accounts:
                        accounts[channel] = await read_accounts(connection, self._channels[channel].sender.channel)
                    routed = [one for one in priorities if accounts[channel].route(Candidate(name, Priority(one)))]
                    held |= {(channel, name, priority) for priority in priorities if priority not in routed}
                    for priority in routed:
                        await self._fetch(connection, channel, name, priority)
                    await self._fetch_probes(connection, accounts[channel], channel, name, priorities)
        self._were_held = held

    async def _fetch(self, connection: AsyncConnection, channel: str, name: str, priority: int) -> None:
        schedulers = self._channels[channel]
        # One that has plenty to do needs only the front of each line, now and then, so that every producer has turns.
        window = SMALLEST_SHARE if schedulers[name].backlog(priority) > WINDOW else WINDOW
        if window < WINDOW and self._polls % BUSY_POLLS:
            return
        schedulers.offer(
            due
            for due, overdue in await find_heads(connection, channel, name, [priority], window)
            # Schedulers drop the hints for what is held, so nobody has those any more.
            if (channel, name, due.priority) in self._were_held
            or overdue
            > (BUSY_PATIENCE_SECONDS if due.priority > Priority.SECURITY and schedulers[name].is_busy(due) else 0)
        )

    async def _fetch_probes(
        self, connection: AsyncConnection, accounts: AccountStates, channel: str, name: str, priorities: Sequence[int]
    ) -> None:
        # No delivery could do more to deserve a probe than one that is new.
        if wanted := [one for one in priorities if accounts.probe_route(Candidate(name, Priority(one)))]:
            likeliest = await find_probes(connection, channel, name, wanted)
            longest = [due for due, _ in await find_heads(connection, channel, name, wanted, 1)]
            self._channels[channel].offer({*likeliest, *longest}, anew=True)
