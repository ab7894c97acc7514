"""A mail that is ready for an attempt, and what a provider's answer means for each of its recipients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.events import Bounce
from postroom_core.email.provider import Provider
from postroom_core.inbound.bounces import bounce_kind
from postroom_core.mime.bounces import bounce_evidence
from postroom_core.mime.mail import Mail
from postroom_core.mime.scrubber import scrub
from postroom_dispatcher.channels.email.bounces import RecipientBounce

_ACCEPTED = Outcome(Verdict.ACCEPTED)
_REFUSALS = (Verdict.BAD_RECIPIENT, Verdict.PERMANENT)


@dataclass(frozen=True, slots=True)
class BounceOutcome(Outcome):
    """The refusal of one address, classified before personal data was scrubbed from the reply."""

    kind: Bounce = Bounce.UNDETERMINED
    evidence: str = ""


def _is_bounce(outcome: Outcome) -> bool:
    return outcome.verdict is Verdict.BAD_RECIPIENT and outcome.likely_cause is Cause.DELIVERY


class RecipientUpdate(NamedTuple):
    message_id: int
    position: int
    status: str
    reason: str | None


@dataclass(frozen=True, slots=True)
class PreparedMail:
    id: int
    mail: Mail
    provider: Provider
    pending: Mapping[int, str]
    """The envelope addresses that this attempt is for, by the recipient's position."""
    dropped: Mapping[int, str]
    """The reason, by position, for each recipient who has been ruled out since the mail was stored."""
    partly_sent: bool
    """Whether an earlier attempt reached some of the recipients."""
    private: bool

    def interpret(self, answer: Outcome) -> Outcome:
        """Turns a provider's answer into one verdict for the engine, with an outcome for each address in it."""
        outcomes = dict(answer.recipients)
        if answer.verdict in (Verdict.ACCEPTED, Verdict.BAD_RECIPIENT):
            rest = _ACCEPTED if answer.verdict is Verdict.ACCEPTED else replace(answer, recipients={})
            if outcomes or answer.verdict is Verdict.BAD_RECIPIENT:
                outcomes = dict.fromkeys(self.mail.recipients, rest) | outcomes
            deferred = [one for one in outcomes.values() if one.verdict not in (Verdict.ACCEPTED, *_REFUSALS)]
            if deferred:
                # If any outcome is unknown, so is the whole attempt's, because that explains a second copy later.
                unknown = [one for one in deferred if one.verdict is Verdict.UNKNOWN]
                first = unknown[0] if unknown else replace(deferred[0], verdict=Verdict.TRANSIENT)
                if any(one.verdict is Verdict.ACCEPTED for one in outcomes.values()):
                    first = replace(first, cause=Cause.DELIVERY)
                answer = replace(first, provider_message_id=answer.provider_message_id)
            elif answer.verdict is Verdict.BAD_RECIPIENT and not self.partly_sent:
                # A refusal that is not clearly about an address may be the account's fault, or be worth a replay.
                other = next((one for one in outcomes.values() if not _is_bounce(one)), None)
                answer = replace(other, verdict=Verdict.PERMANENT, cause=other.likely_cause) if other else answer
        if not outcomes and not answer.detail:
            return answer
        recipients = {
            address: self._scrubbed(self._as_bounce(one) if _is_bounce(one) else one)
            for address, one in outcomes.items()
        }
        return replace(self._scrubbed(answer), recipients=recipients)

    def _as_bounce(self, refusal: Outcome) -> BounceOutcome:
        # An API's code is an HTTP 4xx, which the classifier would take for SMTP's temporary failure.
        reply = f"{refusal.code} {refusal.detail}" if refusal.code.startswith("5") else refusal.detail
        kind = bounce_kind(reply, Bounce.HARD if refusal.hard_bounce else Bounce.UNDETERMINED)
        evidence = bounce_evidence(reply, private=self.private, subject=self.mail.subject)
        return BounceOutcome(
            refusal.verdict, refusal.code, refusal.detail, cause=refusal.cause, kind=kind, evidence=evidence
        )

    def _scrubbed(self, outcome: Outcome) -> Outcome:
        # A provider may quote any part of the mail, and only a quote of the subject can be recognised.
        return replace(outcome, detail="" if self.private else scrub(outcome.detail, subject=self.mail.subject))

    def updates(self, outcome: Outcome, *, current: bool, finished: bool) -> Iterator[RecipientUpdate]:
        """Yields the recipients whose status differs from the message's. A late result may only mark some as SENT."""
        if current:
            yield from (RecipientUpdate(self.id, position, "SUPPRESSED", why) for position, why in self.dropped.items())
        for position, address in self.pending.items():
            result = outcome.recipients.get(address)
            if result and result.verdict is Verdict.ACCEPTED and not finished:
                yield RecipientUpdate(self.id, position, "SENT", None)
            elif result and result.verdict in _REFUSALS and current:
                yield RecipientUpdate(self.id, position, "FAILED", f"{result.code} {result.detail}".strip())

    def bounces(self, outcome: Outcome) -> Iterator[RecipientBounce]:
        for position, address in self.pending.items():
            if isinstance(result := outcome.recipients.get(address), BounceOutcome):
                yield RecipientBounce(self.id, position, address, self.provider.name, result.kind, result.evidence)
