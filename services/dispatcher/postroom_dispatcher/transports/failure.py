"""What all transports do with a failure."""

from collections.abc import Collection
from dataclasses import replace

from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.mime.scrubber import without_secrets

LONGEST_THROTTLE_SECONDS = 300


class AttemptError(Exception):
    """The attempt is over, and `outcome` says how it ended."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.code)
        self.outcome = outcome


def concluded(outcome: Outcome, secrets: Collection[str]) -> Outcome:
    """The last step of every send."""
    if outcome.verdict is Verdict.THROTTLED and (outcome.retry_after or 0) > LONGEST_THROTTLE_SECONDS:
        # A spent quota in all but name. As a throttle it would keep mail from the fallback.
        outcome = replace(outcome, verdict=Verdict.ACCOUNT_FAULT)
    return hiding(secrets, outcome)


def hiding(secrets: Collection[str], outcome: Outcome) -> Outcome:
    """The other side may quote the credentials that it was given."""
    if not outcome.detail and not outcome.recipients:
        return outcome
    recipients = {address: hiding(secrets, own) for address, own in outcome.recipients.items()}
    return replace(outcome, detail=without_secrets(outcome.detail, secrets), recipients=recipients)
