import pytest

from postroom_core.delivery import transitions
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryDecision
from tests.support.harness import mail


@pytest.fixture
def send(harness):
    """Stores a mail and records one attempt at it, without a dispatcher."""

    async def send(producer="default", *, verdict=Verdict.ACCEPTED, their_id=None, **fields):
        result = await harness.submit(mail(**fields), producer)
        state = State.SENT if verdict is Verdict.ACCEPTED else State.WAITING
        async with harness.runtime.database.transaction() as connection:
            (claim,) = await transitions.claim_if_due(
                connection, {int(result.message_id): 0}, worker="test", provider="relay", lease_seconds=60
            )
            outcome = Outcome(verdict, provider_message_id=their_id)
            await transitions.record_if_current(connection, [(claim, outcome, RetryDecision(state, spends=True))])
        return result

    return send
