"""What all transports do with a failure."""

from collections.abc import Collection
from dataclasses import replace

from postroom.delivery.outcome import Outcome
from postroom.email.scrubbing import without_secrets


class AttemptError(Exception):
    """The attempt is over, and `outcome` says how it ended."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.code)
        self.outcome = outcome


def hiding(secrets: Collection[str], outcome: Outcome) -> Outcome:
    """The other side may quote the credentials that it was given."""
    if not outcome.detail and not outcome.recipients:
        return outcome
    recipients = {address: hiding(secrets, own) for address, own in outcome.recipients.items()}
    return replace(outcome, detail=without_secrets(outcome.detail, secrets), recipients=recipients)
