"""What happened to a message, in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.messages import Message, MessageAttempt, MessageEvent, MessageStatus
from postroom_api.console.formats import Tone, label, tone
from postroom_core.access.audit import AuditEntry, find_audit_entries

_OUTCOMES = {
    None: "{provider} is being asked",
    "accepted": "{provider} accepted it",
    "transient": "{provider} failed for the moment",
    "throttled": "{provider} asked us to slow down",
    "account_fault": "{provider} turned down the account or its settings",
    "bad_recipient": "{provider} refused the address",
    "permanent": "{provider} refused the mail for good",
    "unknown": "{provider} did not answer, so it may have gone out",
}
_ENDINGS = {
    MessageStatus.DEAD_LETTER: "Became a dead letter",
    MessageStatus.SUPPRESSED: "Suppressed",
    MessageStatus.CANCELLED: "Cancelled",
    MessageStatus.EXPIRED: "Expired",
}
_DEEDS = {
    "message.resend": "Resent as message {copy}",
    "message.replay": "Replayed",
    "message.send_now": "Told to go at once",
    "message.cancel": "Told to cancel",
}


@dataclass(frozen=True, slots=True)
class Step:
    at: datetime
    tone: Tone
    title: str
    note: str = ""
    quote: str = ""


def _attempt(attempt: MessageAttempt) -> Step:
    took = f"{(attempt.ended_at - attempt.started_at).total_seconds():.2f} s, " if attempt.ended_at else ""
    return Step(
        attempt.started_at,
        tone(attempt.outcome or "SENDING"),
        f"Attempt {attempt.number}: {_OUTCOMES[attempt.outcome].format(provider=attempt.provider)}",
        f"{took}claimed by {attempt.claimed_by}",
        " ".join(filter(None, (attempt.code, attempt.error))),
    )


def _event(event: MessageEvent) -> Step:
    title = label(event.type) + (f" ({event.bounce})" if event.bounce else "")
    return Step(event.occurred_at, tone(event.type), title, event.recipient or "", event.detail or "")


def _steps(message: Message) -> Iterator[Step]:
    yield from map(_attempt, message.attempts)
    yield from map(_event, message.events)
    if message.finished_at and message.status in _ENDINGS:
        yield Step(message.finished_at, tone(message.status), _ENDINGS[message.status])
    if message.next_attempt_at and not message.over_quota:
        yield Step(message.next_attempt_at, "neutral", f"Attempt {len(message.attempts) + 1} is due")


async def deeds_on(connection: AsyncConnection, message_id: int) -> list[AuditEntry]:
    """What operators have done to it, oldest first."""
    entries = await find_audit_entries(connection, target=str(message_id), limit=200)
    return [entry for entry in reversed(entries) if entry.action in _DEEDS]


def timeline_of(message: Message, deeds: Sequence[AuditEntry], *, with_actors: bool) -> list[Step]:
    """Who did something is for those who may read the audit log."""
    done = [
        Step(
            deed.created_at,
            "busy",
            _DEEDS[deed.action].format_map(deed.detail),
            f"by {deed.actor if with_actors else 'an operator'}",
        )
        for deed in deeds
    ]
    how = f"as a resend of message {message.resent_from}" if message.resent_from else f"from {message.producer}"
    # It comes first whatever the time says: providers' clocks differ from ours, and some give whole seconds.
    stored = Step(message.created_at, "neutral", "Stored", f"{how}, in the {message.lane} lane")
    return [stored, *sorted([*done, *_steps(message)], key=lambda step: step.at)]
