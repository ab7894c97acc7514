"""Moves the deliveries that nobody is working on: lapsed leases, refusals in doubt and expired rows."""

from dataclasses import replace
from typing import Generic

from prometheus_client import Gauge

from postroom_core.delivery import transitions
from postroom_core.delivery.attempt import Attempt
from postroom_core.delivery.channel import DeliveryResult, Destination, PreparedDelivery
from postroom_core.delivery.failover import read_accounts
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.recorder import ATTEMPTS, DEAD_LETTERS
from postroom_core.delivery.routing import AccountStates
from postroom_core.delivery.sender import Sender
from postroom_core.delivery.states import State
from postroom_core.runtime.resources import Runtime

BATCH = 500
LAPSED = Outcome(Verdict.UNKNOWN, "lease_expired", "The dispatcher went silent; it may have sent this before it did.")

HEALTHY = Gauge("postroom_provider_healthy", "0 while its deliveries wait for a probe", ["channel", "provider"])


class LeaseReaper(Generic[PreparedDelivery]):
    def __init__(self, runtime: Runtime, sender: Sender[PreparedDelivery]) -> None:
        self._database = runtime.database
        self._channel = sender.channel
        self._recorder = sender.recorder
        self._slots = sender.slots
        self._published: set[str] = set()

    async def run_once(self) -> bool:
        """True when there may be more to do."""
        async with self._database.autocommit() as connection:
            accounts = await read_accounts(connection, self._channel)
            overdue = await transitions.any_overdue(connection)
        self._publish_health(accounts)
        await self._report_stalls(accounts)
        return overdue and BATCH in (await self._rescue(), await self._give_up(), await self._expire())

    async def _report_stalls(self, accounts: AccountStates) -> None:
        for name, account in accounts.destinations.items():
            watched = account.tracks_health and name in self._slots
            if watched and (stalled := self._slots[name].many_stalled(account.max_connections)):
                async with self._database.transaction() as connection:
                    await self._recorder.monitor.report_stall(connection, name, len(stalled))
                for slot in stalled:
                    slot.stall_reported = True

    async def _give_up(self) -> int:
        async with self._database.transaction() as connection:
            if refused := await transitions.give_up_on_refused(connection, self._channel.name, BATCH):
                await self._channel.record(connection, [DeliveryResult(id, State.DEAD_LETTER) for id in refused])
        for provider in refused.values():
            DEAD_LETTERS.labels(self._channel.name, provider).inc()
        return len(refused)

    async def _rescue(self) -> int:
        async with self._database.transaction() as connection:
            lapsed = await transitions.lock_lapsed(connection, self._channel.name, BATCH)
            if not lapsed:
                return 0
            attempts: list[Attempt[PreparedDelivery]] = [
                Attempt(claim, Destination(name), LAPSED) for name, claim in lapsed
            ]
            # It spends an attempt, or a delivery that kills its dispatcher would go round for ever. The lease
            # was its wait.
            steps = [
                replace(self._recorder.policy.after(LAPSED, claim.spent_before), wait_seconds=0) for _, claim in lapsed
            ]
            settled = await self._recorder.write(connection, attempts, steps)
        self._recorder.report(attempts, settled)
        return len(lapsed)

    async def _expire(self) -> int:
        async with self._database.transaction() as connection:
            if expired := await transitions.expire_overdue(connection, self._channel.name, BATCH):
                await self._channel.record(connection, [DeliveryResult(id, State.EXPIRED) for id in expired])
        return len(expired)

    def _publish_health(self, accounts: AccountStates) -> None:
        channel = self._channel.name
        wholes = {name: one.part_of or name for name, one in accounts.destinations.items() if one.enabled}
        enabled = set(wholes.values())
        unhealthy = {whole for name, whole in wholes.items() if not accounts.health(name).healthy}
        for name in self._published - enabled:
            HEALTHY.remove(channel, name)
        for name in enabled - self._published:
            # A counter that first appears at 1 shows no increase, so its alert would miss the first one.
            DEAD_LETTERS.labels(channel, name)
            ATTEMPTS.labels(channel, name, Verdict.ACCEPTED)
        for name in enabled:
            HEALTHY.labels(channel, name).set(name not in unhealthy)
        self._published = enabled
