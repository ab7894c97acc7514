import pytest

from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryPolicy

POLICY = RetryPolicy()


def after(outcome, spent=0):
    return POLICY.after(outcome, spent)


@pytest.mark.parametrize(("spent", "seconds"), list(enumerate([60, 300, 900, 3600, 14400, 43200])))
def test_the_schedule_is_followed_with_jitter(spent, seconds):
    waits = {after(Outcome(Verdict.TRANSIENT), spent).wait_seconds for _ in range(20)}
    assert len(waits) > 1
    assert seconds <= min(waits) <= max(waits) <= seconds * 1.2


@pytest.mark.parametrize(("asked", "waited"), [(500, 500), (86400, 3600), (float("inf"), 3600)])
def test_retry_after_is_honoured_up_to_an_hour(asked, waited):
    assert after(Outcome(Verdict.TRANSIENT, retry_after=asked)).wait_seconds == waited


@pytest.mark.parametrize("asked", [-5, float("nan")])
def test_a_senseless_retry_after_is_ignored(asked):
    assert 60 <= after(Outcome(Verdict.TRANSIENT, retry_after=asked)).wait_seconds <= 72


@pytest.mark.parametrize("verdict", [Verdict.TRANSIENT, Verdict.UNKNOWN])
def test_the_last_attempt_ends_as_a_dead_letter(verdict):
    assert after(Outcome(verdict), spent=6).state is State.DEAD_LETTER
