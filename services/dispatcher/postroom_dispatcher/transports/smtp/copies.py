"""Sends a mail in one SMTP transaction for each recipient, and joins the outcomes into one."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from postroom.results import Refusal
from postroom_core.delivery.blame import MIN_RECIPIENTS
from postroom_core.delivery.outcome import UNFINISHED, Cause, Outcome, Verdict
from postroom_core.mime.mail import Mail
from postroom_core.runtime.credentials import CredentialError
from postroom_dispatcher.transports.recipients import nobody_accepted, with_refusals
from postroom_dispatcher.transports.smtp.transaction import Timeouts

_NOT_TRIED = Outcome(Verdict.TRANSIENT, "not_tried", "some recipients wait for the next attempt", cause=Cause.DELIVERY)
_FINISHED = (Verdict.ACCEPTED, Verdict.BAD_RECIPIENT, Verdict.PERMANENT)


async def send_copies(
    mail: Mail, send: Callable[[Mail], Awaitable[Outcome]], timeouts: Timeouts, most_at_once: float
) -> Outcome:
    """Once a copy has been tried, this returns whatever happens. An exception would have that copy sent again.

    After `most_at_once` copies, it leaves the others to a further attempt, which waits for the provider's rate limits.
    """
    if len(mail.recipients) == 1:
        return await send(mail)
    clock = asyncio.get_running_loop().time
    started = clock()
    outcomes: dict[str, Outcome] = {}
    untried = _NOT_TRIED
    for address in mail.recipients:
        try:
            async with asyncio.timeout_at(started + timeouts.all_copies):
                outcome = await send(replace(mail, recipients=(address,)))
        except TimeoutError:
            outcome = Outcome(Verdict.UNKNOWN, "timeout", "the attempt took too long")
        except (CredentialError, Refusal):
            # These are raised before anything is sent. If the cause lasts, the next attempt reports it.
            if not outcomes:
                raise
            break
        outcomes[address] = outcome.recipients.get(address, outcome)
        if _provider_is_failing(list(outcomes.values())) or clock() - started > timeouts.last_copy_starts:
            break
        # After a failure, the next attempt would begin with the same recipient, and might never reach the others.
        all_finished = all(one.verdict in _FINISHED for one in outcomes.values())
        if all_finished and (len(outcomes) >= most_at_once or clock() - started > timeouts.pause_after):
            untried = replace(_NOT_TRIED, code=UNFINISHED)
            break
    return _joined(outcomes | {address: untried for address in mail.recipients if address not in outcomes})


def _is_about_provider(outcome: Outcome) -> bool:
    return outcome.likely_cause is Cause.ACCOUNT or outcome.likely_cause.conclusive


def _provider_is_failing(outcomes: list[Outcome]) -> bool:
    """A reply that seems to be about the account may be about one recipient, who must not hold up the others."""
    latest = outcomes[-MIN_RECIPIENTS:]
    return latest[-1].likely_cause.conclusive or sum(map(_is_about_provider, latest)) == MIN_RECIPIENTS


def _joined(outcomes: Mapping[str, Outcome]) -> Outcome:
    failures = {address: one for address, one in outcomes.items() if one.verdict is not Verdict.ACCEPTED}
    if accepted := [one for one in outcomes.values() if one.verdict is Verdict.ACCEPTED]:
        return with_refusals(accepted[-1], failures)
    unknown = [one for one in failures.values() if one.verdict is Verdict.UNKNOWN]
    if decisive := unknown or list(filter(_is_about_provider, failures.values())):
        return replace(decisive[-1], recipients=failures)
    return nobody_accepted(failures)
