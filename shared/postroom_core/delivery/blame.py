"""Decides whether a failure is the fault of its delivery or of its account.

A reply's `Cause` is only a first guess. A conclusive cause makes the account unhealthy at once. Otherwise mixed
deliveries with different addresses must fail, with no success in between. Their attempts are then refunded.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from postroom_core.delivery.health import Health
from postroom_core.delivery.model import AddressHashes, short_hash
from postroom_core.delivery.outcome import Cause, Verdict

# This many different recipients must be throttled before the whole account is.
THROTTLED_RECIPIENTS = 2
# Replies that point to the account are believed when this many different recipients get them.
MIN_RECIPIENTS = 3
# When the replies are unclear, this many deliveries must fail. Fewer are enough if their senders and domains differ.
MANY_FAILURES = 10
MANY_FAILURES_MIXED_SENDERS = 6
MIN_DOMAINS = 3
# Replies that point to the account are believed after this long, even if they all went to one delivery.
MAX_SUSPECTED_SECONDS = 60
# A real rate limit can hit one delivery repeatedly between successes, so one repeat does not put the blame on it.
THROTTLES_BEFORE_BLAME = 2
# A delivery that has been throttled this often, while others got through, no longer says anything about the account.
THROTTLES_BEFORE_IGNORING = 10
DEFAULT_THROTTLE_SECONDS = 5.0
FIRST_PROBE_SECONDS = 1.0
MAX_STORED_FAILURES = 200

_PLAIN_WORD = re.compile(r"(?<!\S)[^\W\d_]+(?=[.,:;!]?(?!\S))")


def hash_reply(detail: str) -> int | None:
    """Gives replies the same hash if they differ only in addresses, ids and numbers. Returns None for an empty text."""
    return short_hash(" ".join(_PLAIN_WORD.findall(detail[:500]))) if detail else None


@dataclass(frozen=True, slots=True)
class Failure:
    """A failed attempt. It is stored on the account's health row until the next success, as JSON under the aliases."""

    id: int
    number: int
    hashes: Annotated[AddressHashes, Field(alias="traits")]
    verdict: Verdict
    cause: Cause
    code: str
    reply_hash: Annotated[int | None, Field(alias="words")] = None
    earlier_failures: Annotated[int, Field(alias="strikes")] = 0
    """How often the delivery had failed like this before the account's latest success."""
    asked_seconds: float = 0
    """The reply's Retry-After."""
    probe: bool = False
    spent: bool = False
    last: bool = False
    """Whether this failure ends the delivery, unless it is refunded."""

    @property
    def own_fault(self) -> bool:
        """Whether the delivery failed like this before and the account has worked since, which clears the account."""
        return self.earlier_failures >= (THROTTLES_BEFORE_BLAME if self.verdict is Verdict.THROTTLED else 1)

    @property
    def throttle_seconds(self) -> float:
        return self.asked_seconds or DEFAULT_THROTTLE_SECONDS

    def same_reply_as(self, other: "Failure") -> bool:
        same_text = self.reply_hash == other.reply_hash or None in (self.reply_hash, other.reply_hash)
        return self.code == other.code and same_text


@dataclass(frozen=True, slots=True)
class Assessment:
    healthy: bool
    held_seconds: float
    cause: Cause | None
    suspected: bool
    """Whether replies have pointed to the account. It may still be healthy."""
    to_store: Sequence[Failure]
    refunded: Sequence[Failure]
    """The failures, new or earlier, that were the account's fault. They cost no attempt and end no delivery."""


@dataclass(frozen=True, slots=True)
class BlameRules:
    """Assesses new failures, given one account's health and its failures since the last success."""

    health: Health
    earlier: Sequence[Failure]
    default_sender: int | None
    longest_probe_seconds: float

    def points_to_account(self, failure: Failure) -> bool:
        """Whether the reply is about the account, and nothing suggests that only this delivery or sender is meant."""
        return failure.cause is Cause.ACCOUNT and not failure.own_fault and self._rules_out_sender([failure])

    def assess(self, new: Sequence[Failure]) -> Assessment:
        if self.health.healthy:
            return self._while_healthy(new)
        answered = [one for one in new if one.probe and one.verdict is not Verdict.UNKNOWN]
        was_conclusive = self.health.cause is not None and self.health.cause.conclusive
        if was_conclusive and answered and answered[-1].cause in (Cause.UNCLEAR, Cause.DELIVERY):
            # The connection and the login work again, so treat the account as healthy until other failures add up.
            recovered = replace(self, health=Health(working_sender=self.health.working_sender), earlier=())
            return recovered.assess(answered[-1:])
        return self._while_unhealthy(new)

    def _while_healthy(self, new: Sequence[Failure]) -> Assessment:
        streak = [*self.earlier, *(one for one in new if one.cause is not Cause.DELIVERY)]
        throttles = self._confirmed_throttles(streak, new)
        suspected = bool(throttles) or any(map(self.points_to_account, new))
        conclusive = [one for one in new if one.cause.conclusive and one.verdict is not Verdict.THROTTLED]
        evidence = [one for one in streak if not one.own_fault and one.verdict is not Verdict.THROTTLED]
        refused_alike = [one for one in new if one.last and self._many_got_same_reply(one, evidence)]
        suspected_too_long = suspected and self.health.suspected_seconds >= MAX_SUSPECTED_SECONDS
        if conclusive or suspected_too_long or refused_alike or self._failed_for_many(evidence):
            refunded = [
                one
                for one in streak
                if one.verdict is not Verdict.UNKNOWN
                and (one.verdict is not Verdict.PERMANENT or any(map(one.same_reply_as, refused_alike)))
            ]
            cause = conclusive[-1].cause if conclusive else Cause.ACCOUNT if suspected else Cause.UNCLEAR
            return Assessment(False, self._probe_gap(new), cause, suspected, _to_store(streak, refunded), refunded)
        asked = [one.throttle_seconds for one in throttles if one in new and self._delays_account(one)]
        still_suspected = suspected or bool(self.health.suspected_seconds)
        held_seconds = max([self.health.held_seconds, *asked])
        return Assessment(True, held_seconds, new[-1].cause, still_suspected, _to_store(streak, throttles), throttles)

    def _while_unhealthy(self, new: Sequence[Failure]) -> Assessment:
        """The stored failures stay as they are, so that the replies to probes can be compared with them."""
        refunded = [one for one in new if one.cause is not Cause.DELIVERY and one.verdict is not Verdict.UNKNOWN]
        unchanged = Assessment(False, self.health.held_seconds, self.health.cause, True, self.earlier, refunded)
        probes = [one for one in new if one.probe]
        if not probes:
            return unchanged
        latest = probes[-1]
        if latest.cause is Cause.DELIVERY:
            return replace(unchanged, held_seconds=0)
        # A reply unlike those that made the account unhealthy may be about this delivery, so the next probe goes soon.
        differs = self.earlier and not any(map(latest.same_reply_as, self.earlier))
        gap = self._probe_gap(probes)
        if differs and not latest.cause.conclusive and latest.verdict is not Verdict.UNKNOWN:
            gap = FIRST_PROBE_SECONDS if latest.cause is Cause.UNCLEAR else min(gap, latest.throttle_seconds)
        return replace(unchanged, held_seconds=min(gap, self.longest_probe_seconds), cause=latest.cause)

    def _probe_gap(self, failures: Sequence[Failure]) -> float:
        # Waiting for as long as it has been down doubles the gap between probes.
        waits = (self.health.unhealthy_seconds, FIRST_PROBE_SECONDS, *(one.asked_seconds for one in failures))
        return min(max(waits), self.longest_probe_seconds)

    def _confirmed_throttles(self, streak: Sequence[Failure], new: Sequence[Failure]) -> list[Failure]:
        throttles = [
            one
            for one in streak
            if one.verdict is Verdict.THROTTLED
            and (one.cause.conclusive or one.earlier_failures < THROTTLES_BEFORE_IGNORING)
        ]
        latest = [one for one in throttles if one in new]
        confirmed = any(one.cause.conclusive for one in latest) or _count_recipients(throttles) >= THROTTLED_RECIPIENTS
        return throttles if latest and confirmed else []

    def _delays_account(self, throttle: Failure) -> bool:
        """A real rate limit soon hits a new delivery. The same few, throttled again, must not delay the rest."""
        repeated = throttle.earlier_failures or any(one.id == throttle.id for one in self.earlier)
        return not repeated or throttle.cause.conclusive or throttle.asked_seconds > 0

    def _failed_for_many(self, evidence: Sequence[Failure]) -> bool:
        about_account = [one for one in evidence if one.cause is Cause.ACCOUNT]
        temporary = [one for one in evidence if one.verdict is not Verdict.PERMANENT]
        believed = _count_recipients(about_account) >= MIN_RECIPIENTS and self._rules_out_sender(about_account)
        return believed or (self._are_many(temporary) and _count_domains(temporary) >= MIN_DOMAINS)

    def _many_got_same_reply(self, failure: Failure, evidence: Sequence[Failure]) -> bool:
        """One domain is enough here, because the alternative is to give up on all the mail for that domain."""
        return failure in evidence and self._are_many([one for one in evidence if one.same_reply_as(failure)])

    def _are_many(self, failures: Collection[Failure]) -> bool:
        mixed = len({one.hashes.sender for one in failures}) > 1 and _count_domains(failures) >= MIN_DOMAINS
        enough = len({one.id for one in failures}) >= (MANY_FAILURES_MIXED_SENDERS if mixed else MANY_FAILURES)
        return enough and _count_recipients(failures) >= MIN_RECIPIENTS and self._rules_out_sender(failures)

    def _rules_out_sender(self, failures: Collection[Failure]) -> bool:
        """The sender is not the cause if several senders failed, or the default one, or the last one that worked."""
        senders = {one.hashes.sender for one in failures}
        return len(senders) > 1 or not senders.isdisjoint((None, self.default_sender, self.health.working_sender))


def _count_recipients(failures: Collection[Failure]) -> int:
    """A delivery without a hash counts by itself. Its id is negated so that it equals no hash."""
    return len({-one.id if one.hashes.recipient is None else one.hashes.recipient for one in failures})


def _count_domains(failures: Collection[Failure]) -> int:
    return len({-one.id if one.hashes.domain is None else one.hashes.domain for one in failures})


def _to_store(streak: Sequence[Failure], refunded: Collection[Failure]) -> list[Failure]:
    """Marks the refunded failures, so that they are not refunded twice."""
    done = set(refunded)
    return [replace(one, spent=False, last=False) if one in done else one for one in streak[-MAX_STORED_FAILURES:]]
