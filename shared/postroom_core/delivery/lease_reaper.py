"""A channel's periodic work: ends expired leases, provisional refusals and expired deliveries, and checks health."""

from dataclasses import replace
from typing import Any

from prometheus_client import Gauge

from postroom_core.delivery import transitions
from postroom_core.delivery.channel import DeliveryResult, Destination
from postroom_core.delivery.failover import read_routing_table
from postroom_core.delivery.model import State
from postroom_core.delivery.monitor import FinishedAttempt
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.recorder import ATTEMPTS, DEAD_LETTERS
from postroom_core.delivery.routing import RoutingTable
from postroom_core.delivery.sender import Sender
from postroom_core.runtime.resources import Runtime

BATCH_SIZE = 500
LEASE_EXPIRED = Outcome(Verdict.UNKNOWN, "lease_expired", "The dispatcher stopped, and may have sent this first.")

HEALTHY = Gauge("postroom_provider_healthy", "0 while its deliveries wait for a probe", ["channel", "provider"])


class LeaseReaper:
    def __init__(self, runtime: Runtime, sender: Sender[Any]) -> None:
        self._database = runtime.database
        self._channel = sender.channel
        self._recorder = sender.recorder
        self._limiters = sender.limiters
        self._with_gauge: set[str] = set()

    async def run_once(self) -> bool:
        """Returns True if there may be more to do."""
        async with self._database.autocommit() as connection:
            routing = await read_routing_table(connection, self._channel)
            overdue = await transitions.any_overdue(connection)
        self._update_gauges(routing)
        await self._report_stalls(routing)
        return overdue and BATCH_SIZE in (await self._end_leases(), await self._end_refusals(), await self._expire())

    async def _report_stalls(self, routing: RoutingTable) -> None:
        for name, account in routing.destinations.items():
            watched = account.tracks_health and name in self._limiters
            if watched and (stalled := self._limiters[name].stalls_to_report(account.max_connections)):
                async with self._database.transaction() as connection:
                    await self._recorder.monitor.record_stall(connection, name, len(stalled))
                for slot in stalled:
                    slot.stall_reported = True

    async def _end_refusals(self) -> int:
        async with self._database.transaction() as connection:
            if refused := await transitions.dead_letter_refused(connection, self._channel.name, BATCH_SIZE):
                await self._channel.record(connection, [DeliveryResult(id, State.DEAD_LETTER) for id in refused])
        for provider in refused.values():
            DEAD_LETTERS.labels(self._channel.name, provider).inc()
        return len(refused)

    async def _end_leases(self) -> int:
        async with self._database.transaction() as connection:
            abandoned = await transitions.lock_expired_leases(connection, self._channel.name, BATCH_SIZE)
            if not abandoned:
                return 0
            attempts = [FinishedAttempt(claim, Destination(name), LEASE_EXPIRED) for name, claim in abandoned]
            # This spends an attempt, or a delivery that kills its dispatcher would be retried for ever. There is no
            # backoff, because the delivery has already waited for its lease.
            decisions = [
                replace(self._recorder.policy.after(LEASE_EXPIRED, claim.spent_before), wait_seconds=0)
                for _, claim in abandoned
            ]
            results = await self._recorder.write(connection, attempts, decisions)
        self._recorder.count_and_log(attempts, results)
        return len(abandoned)

    async def _expire(self) -> int:
        async with self._database.transaction() as connection:
            if expired := await transitions.expire_overdue(connection, self._channel.name, BATCH_SIZE):
                await self._channel.record(connection, [DeliveryResult(id, State.EXPIRED) for id in expired])
        return len(expired)

    def _update_gauges(self, routing: RoutingTable) -> None:
        channel = self._channel.name
        account_of = {name: one.part_of or name for name, one in routing.destinations.items() if one.enabled}
        enabled = set(account_of.values())
        unhealthy = {account for name, account in account_of.items() if not routing.health(name).healthy}
        for name in self._with_gauge - enabled:
            HEALTHY.remove(channel, name)
        for name in account_of:
            # Start the counters at 0. One that first appears at 1 shows no increase, so its alert would not fire.
            DEAD_LETTERS.labels(channel, name)
            ATTEMPTS.labels(channel, name, Verdict.ACCEPTED)
        for name in enabled:
            HEALTHY.labels(channel, name).set(name not in unhealthy)
        self._with_gauge = enabled
