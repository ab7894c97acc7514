"""A mail that is ready for an attempt, and what a provider's answer means for each of its recipients."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.events import Bounce
from postroom_core.email.provider import Provider
from postroom_core.inbound.bounces import bounce_evidence, bounce_kind
from postroom_core.mime.mail import Mail
from postroom_core.mime.scrubber import scrub
from postroom_dispatcher.channels.email.bounces import RecipientBounce

_ACCEPTED = Outcome(Verdict.ACCEPTED)
_REFUSALS = (Verdict.BAD_RECIPIENT, Verdict.PERMANENT)


@dataclass(frozen=True, slots=True)
class Bounced(Outcome):
    """The refusal of one address, judged before its words were scrubbed."""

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
    owed: Mapping[int, str]
    """The envelope address of each recipient, by position, that this attempt is for."""
    dropped: Mapping[int, str]
    """Why each recipient, by position, is left out since the mail was stored."""
    partly_sent: bool
    private: bool

    def interpret(self, answer: Outcome) -> Outcome:
        """The answer as the engine must see it. With `recipients`, it lists every address whose fate it tells."""
        own = dict(answer.recipients)
        if answer.verdict in (Verdict.ACCEPTED, Verdict.BAD_RECIPIENT):
            rest = _ACCEPTED if answer.verdict is Verdict.ACCEPTED else replace(answer, recipients={})
            if own or answer.verdict is Verdict.BAD_RECIPIENT:
                own = dict.fromkeys(self.mail.recipients, rest) | own
            deferred = [one for one in own.values() if one.verdict not in (Verdict.ACCEPTED, *_REFUSALS)]
            if deferred:
                # An unknown outcome for anyone stays one: it is what explains a second copy.
                unknown = [one for one in deferred if one.verdict is Verdict.UNKNOWN]
                first = unknown[0] if unknown else replace(deferred[0], verdict=Verdict.TRANSIENT)
                if any(one.verdict is Verdict.ACCEPTED for one in own.values()):
                    first = replace(first, cause=Cause.DELIVERY)
                answer = replace(first, provider_message_id=answer.provider_message_id)
            elif answer.verdict is Verdict.BAD_RECIPIENT and not self.partly_sent:
                # A refusal that is not clearly about an address may be the account's, or be worth a replay.
                other = next((one for one in own.values() if not _is_bounce(one)), None)
                answer = replace(other, verdict=Verdict.PERMANENT, cause=other.likely_cause) if other else answer
        if not own and not answer.detail:
            return answer
        recipients = {
            address: self._scrubbed(self._judged(one) if _is_bounce(one) else one) for address, one in own.items()
        }
        return replace(self._scrubbed(answer), recipients=recipients)

    def _judged(self, refusal: Outcome) -> Bounced:
        # An API's code is an HTTP 4xx, which the classifier would take for SMTP's temporary failure.
        reply = f"{refusal.code} {refusal.detail}" if refusal.code.startswith("5") else refusal.detail
        kind = bounce_kind(reply, Bounce.HARD if refusal.hard_bounce else Bounce.UNDETERMINED)
        evidence = bounce_evidence(reply, private=self.private)
        return Bounced(refusal.verdict, refusal.code, refusal.detail, cause=refusal.cause, kind=kind, evidence=evidence)

    def _scrubbed(self, outcome: Outcome) -> Outcome:
        # A provider may quote the subject or the body, and nothing could tell which of its words those are.
        return replace(outcome, detail="" if self.private else scrub(outcome.detail))

    def updates(self, outcome: Outcome, *, current: bool, finished: bool) -> Iterator[RecipientUpdate]:
        """Recipients that differ from the message as a whole. A late result may add only who did get the mail."""
        for position, reason in self.dropped.items():
            if current:
                yield RecipientUpdate(self.id, position, "SUPPRESSED", reason)
        for position, address in self.owed.items():
            own = outcome.recipients.get(address)
            if own and own.verdict is Verdict.ACCEPTED and not finished:
                yield RecipientUpdate(self.id, position, "SENT", None)
            elif own and own.verdict in _REFUSALS and current:
                yield RecipientUpdate(self.id, position, "FAILED", f"{own.code} {own.detail}".strip())

    def bounces(self, outcome: Outcome) -> Iterator[RecipientBounce]:
        for position, address in self.owed.items():
            if isinstance(own := outcome.recipients.get(address), Bounced):
                yield RecipientBounce(self.id, position, address, self.provider.name, own.kind, own.evidence)
