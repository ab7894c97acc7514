"""Writes the results of one channel's attempts, promptly and in groups."""

from collections import Counter as Tally
from collections.abc import Sequence
from dataclasses import replace
from typing import Generic

from prometheus_client import Counter
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.delivery import transitions
from postroom.delivery.attempt import Attempt
from postroom.delivery.channel import Channel, Parcel, Settled
from postroom.delivery.monitor import Monitor
from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.retries import EngineSettings, RetryPolicy, Step
from postroom.delivery.states import State
from postroom.grouping import Grouper
from postroom.logs import log
from postroom.service.loops import outlast_outage
from postroom.service.runtime import Runtime

GROUP_LIMIT = 500
# A stopping process waits this long for the database before it leaves its results to the lease.
SHUTDOWN_PATIENCE_SECONDS = 60

ATTEMPTS = Counter("postroom_attempts", "Attempts by outcome", ["channel", "provider", "outcome"])
DEAD_LETTERS = Counter("postroom_dead_letters", "Deliveries given up on", ["channel", "provider"])

_SENT = Step(State.SENT, spends=True)


class Recorder(Generic[Parcel]):
    def __init__(self, runtime: Runtime, channel: Channel[Parcel]) -> None:
        self._runtime = runtime
        self._channel = channel
        self.policy = channel.retry_policy or runtime.settings(RetryPolicy)
        self.monitor = Monitor(channel, self.policy, runtime.settings(EngineSettings).probe_seconds)
        self._grouper = Grouper(self._record_group, limit=GROUP_LIMIT)

    async def record(self, attempt: Attempt[Parcel]) -> None:
        """While the database is away the write is repeated, never the send."""
        await outlast_outage(
            lambda: self._grouper.submit(attempt),
            give_up=lambda waited: self._runtime.stopping.is_set() and waited > SHUTDOWN_PATIENCE_SECONDS,
        )

    async def _record_group(self, attempts: Sequence[Attempt[Parcel]]) -> list[None]:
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

    def _is_routine(self, attempt: Attempt[Parcel]) -> bool:
        return (
            attempt.parcel is not None
            and self.monitor.may_skip(attempt)
            and not self._channel.records_success(attempt.parcel, attempt.outcome)
        )

    async def _record_routine(self, attempts: Sequence[Attempt[Parcel]]) -> list[None]:
        """One statement, where a transaction takes four round trips."""
        async with self._runtime.database.autocommit() as connection:
            await transitions.record_if_current(connection, [(a.claim, a.outcome, _SENT) for a in attempts])
        self.report(attempts, [Settled(a.claim.id, State.SENT) for a in attempts])
        return [None] * len(attempts)

    async def write(
        self, connection: AsyncConnection, attempts: Sequence[Attempt[Parcel]], steps: Sequence[Step]
    ) -> list[Settled[Parcel]]:
        pairs = list(zip(attempts, steps, strict=True))
        won = await transitions.record_if_current(connection, [(a.claim, a.outcome, step) for a, step in pairs])
        settled = [
            Settled(a.claim.id, step.state if a.claim[:2] in won else None, _as_settled(a.outcome, step), a.parcel)
            for a, step in pairs
        ]
        await self._channel.record(connection, settled)
        return settled

    def report(self, attempts: Sequence[Attempt[Parcel]], settled: Sequence[Settled[Parcel]]) -> None:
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


def _as_settled(outcome: Outcome, step: Step) -> Outcome:
    """A refusal that was put down to the account says nothing about its recipients, who are still owed."""
    excused = outcome.verdict is Verdict.PERMANENT and step.state is State.WAITING
    return replace(outcome, recipients={}) if excused else outcome
