"""The retry schedule, and the engine's other settings."""

import random
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import UNFINISHED, Outcome, Verdict
from postroom_core.runtime.settings import CommaSeparated, Seconds, Settings

MAX_RETRY_AFTER_SECONDS = 3600
JITTER = 0.2

_Wait = Annotated[float, Field(ge=0, le=30 * 86400)]
_Schedule = Annotated[tuple[_Wait, ...], CommaSeparated, Field(min_length=1)]
_FINAL_STATES = {
    Verdict.ACCEPTED: State.SENT,
    Verdict.PERMANENT: State.DEAD_LETTER,
    Verdict.BAD_RECIPIENT: State.SUPPRESSED,
}


def asked_wait(outcome: Outcome) -> float:
    """Returns the wait that the other side asked for with Retry-After, up to an hour."""
    asked = outcome.retry_after or 0
    return min(asked, MAX_RETRY_AFTER_SECONDS) if asked > 0 else 0


@dataclass(frozen=True, slots=True)
class RetryDecision:
    state: State
    spends: bool
    """Whether the attempt counts towards `max_attempts`."""
    wait_seconds: float = 0
    failed_over_from: str | None = None
    """The account that the delivery leaves for a fallback."""


FREE_RETRY = RetryDecision(State.WAITING, spends=False)


class RetryPolicy(Settings, frozen=True):
    retry_seconds: _Schedule = (60, 300, 900, 3600, 14400, 43200)
    max_attempts: Annotated[int, Field(ge=1, le=1000)] = 7

    def after(self, outcome: Outcome, spent_before: int) -> RetryDecision:
        """Decides what follows an attempt, assuming that the account is not at fault."""
        if outcome.verdict in _FINAL_STATES:
            return RetryDecision(_FINAL_STATES[outcome.verdict], spends=True)
        if outcome.code == UNFINISHED:
            return FREE_RETRY
        if spent_before + 1 >= self.max_attempts:
            return RetryDecision(State.DEAD_LETTER, spends=True)
        scheduled = self.retry_seconds[min(spent_before, len(self.retry_seconds) - 1)]
        wait = max(scheduled * random.uniform(1, 1 + JITTER), asked_wait(outcome))
        return RetryDecision(State.WAITING, spends=True, wait_seconds=wait)


class EngineSettings(Settings, frozen=True):
    lease_seconds: Annotated[Seconds, Field(ge=1)] = 120
    probe_seconds: Seconds = 300
