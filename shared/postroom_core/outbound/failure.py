"""Ends an attempt early, and prepares its outcome for storing."""

from collections.abc import Collection
from dataclasses import replace

from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.mime.scrubber import without_secrets

LONGEST_THROTTLE_SECONDS = 300


class AttemptError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.code)
        self.outcome = outcome


def finish_outcome(outcome: Outcome, secrets: Collection[str]) -> Outcome:
    """Every built-in transport passes its outcome through this."""
    if outcome.verdict is Verdict.THROTTLED and (outcome.retry_after or 0) > LONGEST_THROTTLE_SECONDS:
        # So long a wait means that a quota is spent. Counted as a throttle, it would keep mail from the fallback.
        outcome = replace(outcome, verdict=Verdict.ACCOUNT_FAULT)
    return hide_secrets(secrets, outcome)


def hide_secrets(secrets: Collection[str], outcome: Outcome) -> Outcome:
    """A server's reply may quote the credentials that it was given."""
    if not outcome.detail and not outcome.recipients:
        return outcome
    recipients = {address: hide_secrets(secrets, own) for address, own in outcome.recipients.items()}
    return replace(outcome, detail=without_secrets(outcome.detail, secrets), recipients=recipients)
