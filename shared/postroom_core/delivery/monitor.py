"""Folds the results of attempts into their accounts' health, and says what follows for each delivery."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic

from pydantic import TypeAdapter
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery import health, transitions
from postroom_core.delivery.attempt import Attempt
from postroom_core.delivery.blame import FIRST_PROBE_SECONDS, Failure, Judge, words_of
from postroom_core.delivery.channel import Channel, PreparedDelivery
from postroom_core.delivery.failover import read_accounts, read_routable
from postroom_core.delivery.health import FailureReport, Health
from postroom_core.delivery.outcome import Cause, Verdict
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.retries import AT_ONCE, RetryDecision, RetryPolicy, asked_wait
from postroom_core.delivery.routing import AccountStates, Candidate
from postroom_core.delivery.states import State
from postroom_core.runtime.logs import log

# Replicas take turns on an account's health row, so a run of successes is written there only this often.
SUCCESS_REPORT_SECONDS = 1.0
SLOW_FAILURE_SECONDS = 2.0
# A refusal in unknown words keeps its claim this long, in case other deliveries show it to be the account's.
DOUBT_SECONDS = 3.0

_FAILURES = TypeAdapter(list[Failure])
_STRIKES = text("""
    SELECT delivery_id, coalesce(code, ''), count(*) FROM delivery_attempt
    WHERE delivery_id = ANY (:ids) AND provider = :name AND ended_at IS NOT NULL
      AND started_at < (SELECT last_success_at FROM destination_health WHERE channel = :channel AND name = :name)
    GROUP BY 1, 2
""")


class Monitor(Generic[PreparedDelivery]):
    def __init__(self, channel: Channel[PreparedDelivery], policy: RetryPolicy, probe_seconds: float) -> None:
        self._channel = channel
        self._policy = policy
        self._probe_seconds = probe_seconds
        self._success_reported: dict[str, float] = {}
        self._unreported_success: dict[str, float] = {}

    def may_skip(self, attempt: Attempt[PreparedDelivery]) -> bool:
        """Whether it is a success that the health row need not hear of yet."""
        if not attempt.is_plain_success:
            return False
        name, now = attempt.account.name, time.monotonic()
        if skipped := now < self._success_reported.get(name, 0) + SUCCESS_REPORT_SECONDS:
            self._unreported_success[name] = now
        return skipped or not attempt.reflects_health

    async def decide(
        self, connection: AsyncConnection, attempts: Sequence[Attempt[PreparedDelivery]]
    ) -> list[RetryDecision]:
        """In the transaction that records them."""
        steps = {one: self._policy.after(one.outcome, one.claim.spent_before) for one in attempts}
        by_account: dict[str, list[Attempt[PreparedDelivery]]] = defaultdict(list)
        for attempt in attempts:
            if attempt.reflects_health:
                by_account[attempt.account.name].append(attempt)
            elif attempt.outcome.verdict is Verdict.THROTTLED:
                steps[attempt] = AT_ONCE
        watched = {name: own for name, own in sorted(by_account.items()) if not all(map(self.may_skip, own))}
        # All before any delivery's lock, and in one order, so that two replicas cannot deadlock.
        before = {name: await health.lock_health(connection, self._channel.name, name) for name in watched}
        for name, own in watched.items():
            await self._observe(connection, name, before[name], own, steps)
        return list(steps.values())

    async def report_stall(self, connection: AsyncConnection, name: str, count: int) -> None:
        """The stalled sends are the probes: their results end the long hold."""
        before = await health.lock_health(connection, self._channel.name, name)
        report = FailureReport(
            count=0,
            reason=f"stalled: {count} sends have had no answer",
            cause=Cause.UNCLEAR,
            slow=True,
            healthy=False,
            held_seconds=self._probe_seconds,
            accused=True,
            failures="[]",
        )
        await health.note_failures(connection, self._channel.name, name, report)
        self._success_reported[name] = 0
        if before.healthy:
            await self._announce(connection, name, healthy=False)

    async def _observe(
        self,
        connection: AsyncConnection,
        name: str,
        before: Health,
        attempts: Sequence[Attempt[PreparedDelivery]],
        steps: dict[Attempt[PreparedDelivery], RetryDecision],
    ) -> None:
        channel, state = self._channel.name, before
        worked = [at for at, one in enumerate(attempts) if one.outcome.accepted_for_anyone]
        failed = [one for one in attempts if one.outcome.verdict is not Verdict.ACCEPTED]
        self._success_reported[name] = 0 if failed else time.monotonic()
        unreported = self._unreported_success.pop(name, None)
        if worked:
            state = await health.note_success(connection, channel, name, attempts[worked[-1]].claim.id)
        elif unreported:
            await health.note_earlier_success(connection, channel, name, time.monotonic() - unreported)
        healthy = state.healthy
        if failed:
            since = attempts[worked[-1] + 1 :] if worked else attempts
            healthy = await self._weigh(connection, name, state, failed, since, steps)
        if healthy != before.healthy:
            await self._announce(connection, name, healthy=healthy)

    async def _weigh(
        self,
        connection: AsyncConnection,
        name: str,
        state: Health,
        failed: Sequence[Attempt[PreparedDelivery]],
        since_success: Sequence[Attempt[PreparedDelivery]],
        steps: dict[Attempt[PreparedDelivery], RetryDecision],
    ) -> bool:
        """Sets the steps of the failed attempts. Returns whether the account is healthy."""
        channel, ids = self._channel.name, [one.claim.id for one in failed]
        accounts = await read_accounts(connection, self._channel)
        candidates = await read_routable(connection, self._channel, ids)
        struck = await connection.execute(_STRIKES, {"ids": ids, "channel": channel, "name": name})
        strikes = {(id, code): count for id, code, count in struck}
        earlier = _FAILURES.validate_json(await health.read_failures(connection, channel, name))
        judge = Judge(state, earlier, failed[-1].account.default_sender, longest_probe_seconds=self._probe_seconds)
        failures: dict[Attempt[PreparedDelivery], Failure] = {}
        for attempt in failed:
            candidate = candidates.get(attempt.claim.id) or Candidate(name)
            failure = _failure(attempt, candidate, strikes.get((attempt.claim.id, attempt.outcome.code), 0))
            step = steps[attempt] = self._first_guess(failure, steps[attempt], judge, accounts, candidate, name)
            failures[attempt] = replace(failure, spent=step.spends, last=step.state is not State.WAITING)
        if not (new := [failures[one] for one in since_success]):
            return state.healthy

        judgement = judge.weigh(new)
        for attempt, failure in failures.items():
            if failure not in judgement.excused:
                continue
            if not judgement.healthy:
                steps[attempt] = AT_ONCE
            elif failure.spent:
                steps[attempt] = replace(AT_ONCE, wait_seconds=failure.throttle_seconds)
        await self._refund(connection, [one for one in judgement.excused if one not in new], judgement.healthy)
        counted = [one for one in since_success if not _ends_by_its_own_fault(failures[one])]
        latest = counted[-1].outcome if counted else None
        report = FailureReport(
            count=len(counted),
            reason=(f"{latest.code} {latest.detail}".strip() or latest.verdict.value) if latest else None,
            cause=judgement.cause if counted else state.cause,
            slow=counted[-1].seconds > SLOW_FAILURE_SECONDS if counted else state.fails_slowly,
            healthy=judgement.healthy,
            held_seconds=judgement.held_seconds,
            accused=judgement.accused,
            failures=_FAILURES.dump_json(list(judgement.kept)).decode(),
        )
        await health.note_failures(connection, channel, name, report)
        return judgement.healthy

    def _first_guess(
        self,
        failure: Failure,
        own_fault: RetryDecision,
        judge: Judge,
        accounts: AccountStates,
        candidate: Candidate,
        name: str,
    ) -> RetryDecision:
        """The step unless the account turns out to be down. An unknown outcome always counts: each may add a copy."""
        verdict = failure.verdict
        if verdict in (Verdict.UNKNOWN, Verdict.BAD_RECIPIENT):
            return own_fault
        if failure.cause.conclusive:
            return AT_ONCE
        if verdict is Verdict.PERMANENT:
            sure = failure.cause is Cause.DELIVERY or failure.blamed
            return own_fault if sure else RetryDecision(State.SENDING, spends=True, wait_seconds=DOUBT_SECONDS)
        onward = accounts.route_after(candidate, name)
        # One account's wish to be left alone is no reason to keep a delivery from those that it has been through.
        told_to_wait = verdict is Verdict.THROTTLED or failure.asked_seconds
        if told_to_wait and candidate.failed_through and onward:
            return replace(AT_ONCE, passed_on_from=name)
        hurried = verdict is not Verdict.THROTTLED or candidate.priority <= Priority.SECURITY
        if hurried and onward and onward.name not in candidate.failed_through:
            return replace(AT_ONCE, passed_on_from=name)
        if verdict is Verdict.THROTTLED and not failure.blamed and failure.cause is not Cause.DELIVERY:
            return replace(AT_ONCE, wait_seconds=failure.throttle_seconds)
        if verdict is Verdict.ACCOUNT_FAULT and judge.accuses_account(failure):
            wait = max(judge.health.accused_seconds, FIRST_PROBE_SECONDS, failure.asked_seconds)
            return replace(AT_ONCE, wait_seconds=min(wait, self._probe_seconds))
        return own_fault

    async def _refund(self, connection: AsyncConnection, excused: Sequence[Failure], only_throttled: bool) -> None:
        """Earlier failures turn out to have been the account's, so their deliveries are due again."""
        excused = [one for one in excused if one.spent or not only_throttled]
        numbers = {one.id: one.number for one in excused}
        if ended := {one.id: numbers[one.id] for one in excused if one.last}:
            recent = await transitions.lock_lately_refused(connection, ended)
            revived = await self._channel.revive(connection, recent) if recent else ()
            numbers = {id: number for id, number in numbers.items() if id not in ended or id in revived}
        if numbers:
            await transitions.excuse_if_current(connection, numbers, Counter(one.id for one in excused if one.spent))

    async def _announce(self, connection: AsyncConnection, name: str, *, healthy: bool) -> None:
        log.warning(
            "provider_recovered" if healthy else "provider_unhealthy", channel=self._channel.name, provider=name
        )
        if healthy:
            await transitions.wake_delayed(connection, self._channel.name)
        await self._channel.health_changed(connection, name, healthy)


def _failure(attempt: Attempt[Any], candidate: Candidate, strikes: int) -> Failure:
    outcome, cause = attempt.outcome, attempt.outcome.likely_cause
    if cause is Cause.LOGIN and outcome.cause is None and outcome.code.startswith("401") and strikes:
        # Other deliveries have got through since its last 401, so it may be a recipient's token that is refused.
        cause = Cause.ACCOUNT
    return Failure(
        id=attempt.claim.id,
        number=attempt.claim.number,
        traits=candidate.traits,
        verdict=outcome.verdict,
        cause=cause,
        code=outcome.code[:100],
        words=words_of(outcome.detail),
        strikes=strikes,
        asked_seconds=asked_wait(outcome),
        probe=attempt.probe,
    )


def _ends_by_its_own_fault(failure: Failure) -> bool:
    """Such as a dead mailbox, which is no failure of the account in any sense."""
    return failure.cause is Cause.DELIVERY and failure.verdict in (Verdict.PERMANENT, Verdict.BAD_RECIPIENT)
