"""Writes the results of one channel's attempts, promptly and in groups."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic

from prometheus_client import Counter
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.delivery import health, transitions
from postroom.delivery.channel import Channel, Parcel, Settled
from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.retries import EngineSettings, RetryPolicy, Step
from postroom.delivery.states import State
from postroom.delivery.transitions import Claim
from postroom.grouping import Grouper
from postroom.logs import log
from postroom.service.loops import outlast_outage
from postroom.service.runtime import Runtime

GROUP_LIMIT = 500
# A stopping process waits this long for the database before it leaves its results to the lease.
SHUTDOWN_PATIENCE_SECONDS = 60
# Replicas take turns on a destination's health row, so a run of successes is written there only this often.
SUCCESS_REPORT_SECONDS = 1.0

ATTEMPTS = Counter("postroom_attempts", "Attempts by outcome", ["channel", "provider", "outcome"])
DEAD_LETTERS = Counter("postroom_dead_letters", "Deliveries given up on", ["channel", "provider"])


@dataclass(frozen=True, slots=True)
class Attempt(Generic[Parcel]):
    claim: Claim
    provider: str
    outcome: Outcome
    parcel: Parcel | None = None
    reflects_health: bool = False
    probe: bool = False

    @property
    def is_plain_success(self) -> bool:
        return self.outcome.verdict is Verdict.ACCEPTED and not self.probe


class Recorder(Generic[Parcel]):
    def __init__(self, runtime: Runtime, channel: Channel[Parcel]) -> None:
        self._runtime = runtime
        self._channel = channel
        self.policy = channel.retry_policy or runtime.settings(RetryPolicy)
        self._probe_seconds = runtime.settings(EngineSettings).probe_seconds
        self._grouper = Grouper(self._record_group, limit=GROUP_LIMIT)
        self._success_reported: dict[str, float] = {}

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
            down = await self._update_health(connection, attempts)
            steps = [
                self.policy.after(
                    attempt.outcome, attempt.claim.spent_before, destination_down=attempt.provider in down
                )
                for attempt in attempts
            ]
            settled = await self.write(connection, attempts, steps)
        self.report(attempts, settled)
        return [None] * len(attempts)

    def _is_routine(self, attempt: Attempt[Parcel]) -> bool:
        return (
            attempt.is_plain_success
            and attempt.parcel is not None
            and self._reported_lately(attempt.provider)
            and not self._channel.records_success(attempt.parcel, attempt.outcome)
        )

    def _reported_lately(self, provider: str) -> bool:
        return time.monotonic() < self._success_reported.get(provider, 0) + SUCCESS_REPORT_SECONDS

    async def _record_routine(self, attempts: Sequence[Attempt[Parcel]]) -> list[None]:
        """One statement, where a transaction takes four round trips."""
        results = [
            (a.claim, a.outcome, self.policy.after(a.outcome, a.claim.spent_before, destination_down=False))
            for a in attempts
        ]
        async with self._runtime.database.autocommit() as connection:
            await transitions.record_if_current(connection, results)
        self.report(attempts, [Settled(a.claim.id, State.SENT) for a in attempts])
        return [None] * len(attempts)

    async def write(
        self, connection: AsyncConnection, attempts: Sequence[Attempt[Parcel]], steps: Sequence[Step]
    ) -> list[Settled[Parcel]]:
        pairs = list(zip(attempts, steps, strict=True))
        won = await transitions.record_if_current(connection, [(a.claim, a.outcome, step) for a, step in pairs])
        settled = [
            Settled(a.claim.id, step.state if (a.claim.id, a.claim.number) in won else None, a.outcome, a.parcel)
            for a, step in pairs
        ]
        await self._channel.record(connection, settled)
        return settled

    def report(self, attempts: Sequence[Attempt[Parcel]], settled: Sequence[Settled[Parcel]]) -> None:
        """After the commit, so that a write that is repeated counts once."""
        channel = self._channel.name
        for attempt, result in zip(attempts, settled, strict=True):
            verdict = attempt.outcome.verdict
            ATTEMPTS.labels(channel, attempt.provider, verdict).inc()
            if result.state is State.DEAD_LETTER:
                DEAD_LETTERS.labels(channel, attempt.provider).inc()
            (log.debug if verdict is Verdict.ACCEPTED else log.warning)(
                "attempt_ended",
                channel=channel,
                provider=attempt.provider,
                delivery_id=result.id,
                attempt=attempt.claim.number,
                outcome=verdict,
                code=attempt.outcome.code,
                state=result.state,
            )

    async def _update_health(self, connection: AsyncConnection, attempts: Sequence[Attempt[Parcel]]) -> set[str]:
        """Returns the providers that are unhealthy after these attempts."""
        by_provider: dict[str, list[Attempt[Parcel]]] = defaultdict(list)
        for attempt in attempts:
            if attempt.reflects_health:
                by_provider[attempt.provider].append(attempt)
        down = set()
        for provider, own in sorted(by_provider.items()):
            routine = all(attempt.is_plain_success for attempt in own)
            if routine and self._reported_lately(provider):
                continue
            self._success_reported[provider] = time.monotonic() if routine else 0
            outcomes = [attempt.outcome for attempt in own]
            was_healthy, healthy = await health.observe(
                connection, self._channel.name, provider, outcomes, self._probe_seconds
            )
            if healthy != was_healthy:
                event = "provider_recovered" if healthy else "provider_unhealthy"
                log.warning(event, channel=self._channel.name, provider=provider)
                await self._channel.health_changed(connection, provider, healthy)
            if not healthy:
                down.add(provider)
        return down
