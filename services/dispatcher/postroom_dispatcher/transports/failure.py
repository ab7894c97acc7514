"""What all transports do with a failure."""

import re
from collections.abc import Collection
from dataclasses import replace

from postroom.delivery.outcome import Outcome, Verdict
from postroom.email.mail import Mail
from postroom.email.provider import Provider
from postroom.email.scrubbing import without_secrets
from postroom_dispatcher.transports.recipients import nobody_accepted

LONGEST_THROTTLE_SECONDS = 300

_SENDER_REFUSED = re.compile(
    r"is not verified|verified sender|sender signature|sender address rejected|sender verify failed|sendasdenied"
    r"|not authorized to (send emails from|perform .* on resource \S*:identity/)",
    re.IGNORECASE,
)


class AttemptError(Exception):
    """The attempt is over, and `outcome` says how it ended."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.code)
        self.outcome = outcome


def concluded(outcome: Outcome, mail: Mail, provider: Provider, secrets: Collection[str]) -> Outcome:
    """The last step of every send."""
    if outcome.verdict is Verdict.THROTTLED and (outcome.retry_after or 0) > LONGEST_THROTTLE_SECONDS:
        # A spent quota in all but name. As a throttle it would keep mail from the fallback.
        outcome = replace(outcome, verdict=Verdict.ACCOUNT_FAULT)
    elif (
        outcome.verdict is Verdict.ACCOUNT_FAULT
        and not provider.vouches_for(mail.sender.address)
        and _SENDER_REFUSED.search(outcome.detail[:2000])
    ):
        # One producer's stray From must not make the provider unhealthy for everybody, again at each recovery.
        outcome = nobody_accepted(dict.fromkeys(mail.recipients, replace(outcome, verdict=Verdict.TRANSIENT)))
    return hiding(secrets, outcome)


def hiding(secrets: Collection[str], outcome: Outcome) -> Outcome:
    """The other side may quote the credentials that it was given."""
    if not outcome.detail and not outcome.recipients:
        return outcome
    recipients = {address: hiding(secrets, own) for address, own in outcome.recipients.items()}
    return replace(outcome, detail=without_secrets(outcome.detail, secrets), recipients=recipients)
