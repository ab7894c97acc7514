"""Decides whether failures are their deliveries' own or their account's.

An answer gives a first guess, its `Cause`, and other deliveries settle it. Only a conclusive cause condemns an
account at once. Otherwise it takes deliveries that differ, and that fail with no success between them.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from postroom_core.delivery.health import Health
from postroom_core.delivery.outcome import Cause, Verdict
from postroom_core.delivery.traits import Traits, short_hash

# How many different recipients it takes to throttle an account, and to confirm an answer that names it.
THROTTLED_RECIPIENTS = 2
FEW_RECIPIENTS = 3
# How many deliveries it takes when the answers are unclear: from the usual sender, and from several senders.
MANY = 10
MANY_FROM_SEVERAL = 6
FEW_DOMAINS = 3
# Answers that name the account are believed without a second delivery once they have lasted this long.
LASTING_SECONDS = 60
# A real rate limit meets the same delivery again and again, between successes, so it takes more to blame that one.
THROTTLES_BEFORE_BLAME = 2
THROTTLES_BEFORE_DISBELIEF = 10
THROTTLE_SECONDS = 5.0
FIRST_PROBE_SECONDS = 1.0
MOST_KEPT = 200

_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?=[.,:;!]?(?!\S))")


def words_of(detail: str) -> int | None:
    """The same for answers that differ only in addresses, ids and numbers. None if the words were withheld."""
    return short_hash(" ".join(_PLAIN_WORD.findall(detail[:500]))) if detail else None


@dataclass(frozen=True, slots=True)
class Failure:
    """Kept as JSON on the account's health row until its next success."""

    id: int
    number: int
    traits: Traits
    verdict: Verdict
    cause: Cause
    code: str
    words: int | None = None
    strikes: int = 0
    """How often the delivery had failed like this before the account's latest success."""
    asked_seconds: float = 0
    probe: bool = False
    spent: bool = False
    last: bool = False
    """The delivery ends with it, unless it is excused."""

    @property
    def blamed(self) -> bool:
        """It failed like this before, and the account has worked since, so the fault is its own."""
        return self.strikes >= (THROTTLES_BEFORE_BLAME if self.verdict is Verdict.THROTTLED else 1)

    @property
    def throttle_seconds(self) -> float:
        return self.asked_seconds or THROTTLE_SECONDS

    def sounds_like(self, other: "Failure") -> bool:
        return self.code == other.code and (self.words == other.words or None in (self.words, other.words))


@dataclass(frozen=True, slots=True)
class Judgement:
    healthy: bool
    held_seconds: float
    cause: Cause | None
    accused: bool
    kept: Sequence[Failure]
    excused: Sequence[Failure] = ()
    """The failures, new and earlier, that were the account's. They cost no attempt and end no delivery."""


@dataclass(frozen=True, slots=True)
class Judge:
    """For one account, as it stood before the new failures."""

    health: Health
    earlier: Sequence[Failure] = ()
    default_sender: int | None = None
    longest_probe_seconds: float = field(default=300, kw_only=True)

    def accuses_account(self, failure: Failure) -> bool:
        """Whether the answer names the account, and nothing suggests that it means this delivery or its sender."""
        return failure.cause is Cause.ACCOUNT and not failure.blamed and self._senders_tell([failure])

    def weigh(self, new: Sequence[Failure]) -> Judgement:
        if self.health.healthy:
            return self._while_healthy(new)
        answered = [one for one in new if one.probe and one.verdict is not Verdict.UNKNOWN]
        was_certain = self.health.cause is not None and self.health.cause.conclusive
        if was_certain and answered and answered[-1].cause in (Cause.UNCLEAR, Cause.DELIVERY):
            # The connection and the login work again. What else is wrong has yet to be shown.
            return Judge(Health(working_sender=self.health.working_sender), (), self.default_sender).weigh(
                answered[-1:]
            )
        return self._while_unhealthy(new)

    def _while_healthy(self, new: Sequence[Failure]) -> Judgement:
        run = [*self.earlier, *(one for one in new if one.cause is not Cause.DELIVERY)]
        throttles = self._confirmed_throttles(run, new)
        accused = bool(throttles) or any(map(self.accuses_account, new))
        certain = [one for one in new if one.cause.conclusive and one.verdict is not Verdict.THROTTLED]
        witnesses = [one for one in run if not one.blamed and one.verdict is not Verdict.THROTTLED]
        unanimous = [one for one in new if one.last and self._said_to_many(one, witnesses)]
        lasting = accused and self.health.accused_seconds >= LASTING_SECONDS
        if certain or lasting or unanimous or self._failed_for_many(witnesses):
            excused = [
                one
                for one in run
                if one.verdict is not Verdict.UNKNOWN
                and (one.verdict is not Verdict.PERMANENT or any(map(one.sounds_like, unanimous)))
            ]
            cause = certain[-1].cause if certain else Cause.ACCOUNT if accused else Cause.UNCLEAR
            return Judgement(False, self._probe_gap(new), cause, accused, _settled(run, excused), excused)
        asked = [one.throttle_seconds for one in throttles if one in new and self._holds_account(one)]
        still_accused = accused or bool(self.health.accused_seconds)
        held_seconds = max([self.health.held_seconds, *asked])
        return Judgement(True, held_seconds, new[-1].cause, still_accused, _settled(run, throttles), throttles)

    def _while_unhealthy(self, new: Sequence[Failure]) -> Judgement:
        """The evidence stays as it was, so that probes can be compared with it."""
        telling = [one for one in new if one.cause is not Cause.DELIVERY]
        excused = [one for one in telling if one.verdict is not Verdict.UNKNOWN]
        probes = [one for one in new if one.probe]
        if not probes:
            return Judgement(False, self.health.held_seconds, self.health.cause, True, self.earlier, excused)
        latest = probes[-1]
        if latest.cause is Cause.DELIVERY:
            return Judgement(False, 0, self.health.cause, True, self.earlier, excused)
        # An answer unlike those that condemned the account may be this delivery's own, so the next one goes soon.
        unlike = self.earlier and not any(map(latest.sounds_like, self.earlier))
        gap = self._probe_gap(probes)
        if unlike and not latest.cause.conclusive and latest.verdict is not Verdict.UNKNOWN:
            gap = FIRST_PROBE_SECONDS if latest.cause is Cause.UNCLEAR else min(gap, latest.throttle_seconds)
        return Judgement(False, min(gap, self.longest_probe_seconds), latest.cause, True, self.earlier, excused)

    def _probe_gap(self, failures: Sequence[Failure]) -> float:
        # Waiting for as long as it has been down doubles the gap between probes.
        waits = (self.health.unhealthy_seconds, FIRST_PROBE_SECONDS, *(one.asked_seconds for one in failures))
        return min(max(waits), self.longest_probe_seconds)

    def _confirmed_throttles(self, run: Sequence[Failure], new: Sequence[Failure]) -> list[Failure]:
        throttles = [
            one
            for one in run
            if one.verdict is Verdict.THROTTLED and (one.cause.conclusive or one.strikes < THROTTLES_BEFORE_DISBELIEF)
        ]
        latest = [one for one in throttles if one in new]
        confirmed = any(one.cause.conclusive for one in latest) or _recipients(throttles) >= THROTTLED_RECIPIENTS
        return throttles if latest and confirmed else []

    def _holds_account(self, throttle: Failure) -> bool:
        """A real rate limit soon meets a new delivery. The same few, throttled again, must not hold up the rest."""
        repeated = throttle.strikes or any(one.id == throttle.id for one in self.earlier)
        return not repeated or throttle.cause.conclusive or throttle.asked_seconds > 0

    def _failed_for_many(self, witnesses: Sequence[Failure]) -> bool:
        naming = [one for one in witnesses if one.cause is Cause.ACCOUNT]
        deferred = [one for one in witnesses if one.verdict is not Verdict.PERMANENT]
        few_suffice = _recipients(naming) >= FEW_RECIPIENTS and self._senders_tell(naming)
        return few_suffice or (self._are_many(deferred) and _domains(deferred) >= FEW_DOMAINS)

    def _said_to_many(self, failure: Failure, witnesses: Sequence[Failure]) -> bool:
        """Here one domain is enough: the other choice is to give up on all of its mail."""
        return failure in witnesses and self._are_many([one for one in witnesses if one.sounds_like(failure)])

    def _are_many(self, failures: Collection[Failure]) -> bool:
        several = len({one.traits.sender for one in failures}) > 1 and _domains(failures) >= FEW_DOMAINS
        enough = len({one.id for one in failures}) >= (MANY_FROM_SEVERAL if several else MANY)
        return enough and _recipients(failures) >= FEW_RECIPIENTS and self._senders_tell(failures)

    def _senders_tell(self, failures: Collection[Failure]) -> bool:
        """Many accounts have only one sender, so its failures count as much as those of different senders."""
        senders = {one.traits.sender for one in failures}
        return len(senders) > 1 or not senders.isdisjoint((None, self.default_sender, self.health.working_sender))


def _recipients(failures: Collection[Failure]) -> int:
    return len({-one.id if one.traits.recipient is None else one.traits.recipient for one in failures})


def _domains(failures: Collection[Failure]) -> int:
    return len({-one.id if one.traits.domain is None else one.traits.domain for one in failures})


def _settled(run: Sequence[Failure], excused: Collection[Failure]) -> list[Failure]:
    """What has been excused must not be refunded twice."""
    refunded = set(excused)
    return [replace(one, spent=False, last=False) if one in refunded else one for one in run[-MOST_KEPT:]]
