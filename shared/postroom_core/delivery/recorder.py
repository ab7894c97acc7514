"""Writes the results of one channel's attempts, promptly and in groups."""

from collections import Counter as Tally
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic

from prometheus_client import Counter
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery import transitions
from postroom_core.delivery.attempt import Attempt
from postroom_core.delivery.channel import Channel, DeliveryResult, PreparedDelivery
from postroom_core.delivery.monitor import Monitor
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import EngineSettings, RetryDecision, RetryPolicy
from postroom_core.delivery.states import State
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.logs import log
from postroom_core.runtime.loops import retry_while_database_down
from postroom_core.runtime.resources import Runtime

GROUP_LIMIT = 500
# A stopping process waits this long for the database before it leaves its results to the lease.
SHUTDOWN_PATIENCE_SECONDS = 60

ATTEMPTS = Counter("postroom_attempts", "Attempts by outcome", ["channel", "provider", "outcome"])
DEAD_LETTERS = Counter("postroom_dead_letters", "Deliveries given up on", ["channel", "provider"])

_SENT = RetryDecision(State.SENT, spends=True)


class Recorder(Generic[PreparedDelivery]):
    def __init__(self, runtime: Runtime, channel: Channel[PreparedDelivery]) -> None:
        self._runtime = runtime
        self._channel = channel
        self.policy = channel.retry_policy or runtime.settings(RetryPolicy)
        self.monitor = Monitor(channel, self.policy, runtime.settings(EngineSettings).probe_seconds)
        self._grouper = GroupCommitter(self._record_group, limit=GROUP_LIMIT)

    async def record(self, attempt: Attempt[PreparedDelivery]) -> None:
        """While the database is away the write is repeated, never the send."""
        await retry_while_database_down(
            lambda: self._grouper.submit(attempt),
            give_up=lambda waited: self._runtime.stopping.is_set() and waited > SHUTDOWN_PATIENCE_SECONDS,
        )

    async def _record_group(self, attempts: Sequence[Attempt[PreparedDelivery]]) -> list[None]:
        if all(map(self._is_routine, attempts)):
            return await self._record_routine(attempts)
        async with self._runtime.database.transaction() as connection:
            steps = await self.monitor.decide(connection, attempts)
            settled = await self.write(connection, attempts, steps)
            for attempt in attempts:
                if attempt.charge and attempt.outcome.verdict not in (Verdict.ACCEPTED, Verdict.UNKNOWN):
                    await attempt.charge.give_back(connection, attempt.outcome.recipients_reached)
        self.report(attempts, settled)
        return [None] * len(attempts)

    def _is_routine(self, attempt: Attempt[PreparedDelivery]) -> bool:
        return (
            attempt.parcel is not None
            and self.monitor.may_skip(attempt)
            and not self._channel.records_success(attempt.parcel, attempt.outcome)
        )

    async def _record_routine(self, attempts: Sequence[Attempt[PreparedDelivery]]) -> list[None]:
        """One statement, where a transaction takes four round trips."""
        async with self._runtime.database.autocommit() as connection:
            await transitions.record_if_current(connection, [(a.claim, a.outcome, _SENT) for a in attempts])
        self.report(attempts, [DeliveryResult(a.claim.id, State.SENT) for a in attempts])
        return [None] * len(attempts)

    async def write(
        self, connection: AsyncConnection, attempts: Sequence[Attempt[PreparedDelivery]], steps: Sequence[RetryDecision]
    ) -> list[DeliveryResult[PreparedDelivery]]:
        pairs = list(zip(attempts, steps, strict=True))
        won = await transitions.record_if_current(connection, [(a.claim, a.outcome, step) for a, step in pairs])
        settled = [
            DeliveryResult(
                a.claim.id, step.state if a.claim[:2] in won else None, _as_settled(a.outcome, step), a.parcel
            )
            for a, step in pairs
        ]
        await self._channel.record(connection, settled)
        return settled

    def report(
        self, attempts: Sequence[Attempt[PreparedDelivery]], settled: Sequence[DeliveryResult[PreparedDelivery]]
    ) -> None:
        """After the commit, so that a write that is repeated counts once."""
        channel = self._channel.name
        for labels, count in Tally((one.account.name, one.outcome.verdict) for one in attempts).items():
            ATTEMPTS.labels(channel, *labels).inc(count)
        for attempt, result in zip(attempts, settled, strict=True):
            verdict, provider = attempt.outcome.verdict, attempt.account.name
            if result.state is State.DEAD_LETTER:
                DEAD_LETTERS.labels(channel, provider).inc()
            (log.debug if verdict is Verdict.ACCEPTED else log.warning)(
                "attempt_ended",
                channel=channel,
                provider=provider,
                delivery_id=result.id,
                attempt=attempt.claim.number,
                outcome=verdict,
                code=attempt.outcome.code,
                state=result.state,
            )


def _as_settled(outcome: Outcome, step: RetryDecision) -> Outcome:
    """A refusal that was put down to the account says nothing about its recipients, who are still owed."""
    excused = outcome.verdict is Verdict.PERMANENT and step.state is State.WAITING
    return replace(outcome, recipients={}) if excused else outcome
