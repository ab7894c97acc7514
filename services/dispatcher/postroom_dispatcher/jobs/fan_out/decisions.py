"""Decides, in one transaction, what some users get of some notifications on each channel."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom.notifications import Notification
from postroom_core.notifications.channel_decisions import Decision, DecisionCode
from postroom_core.notifications.channels import EMAIL, WEBHOOK, interrupts
from postroom_core.notifications.renderer import NotificationRenderer
from postroom_core.notifications.topics import DigestPeriod
from postroom_core.notifications.unsubscribe_page import record_received_topics
from postroom_core.runtime.pacer import Pacer
from postroom_core.templates.render_worker import WorkerResults
from postroom_dispatcher.jobs.digest_items import DigestItems
from postroom_dispatcher.jobs.fan_out.dedup import DedupKey, Repeats
from postroom_dispatcher.jobs.fan_out.people import Person, lock_people
from postroom_dispatcher.jobs.outgoing import Outboxes, Outgoing, Source, Undeliverable, link_mail

_GOES_OUT = (DecisionCode.SEND, DecisionCode.QUIET_HOURS, DecisionCode.DIGEST)
_CONFLICT = Decision(DecisionCode.USER_CONFLICT, "A resolver gave other details than the user's owner has stored.")

_DECIDED = text("""
    SELECT wanted.* FROM unnest(CAST(:ids AS bigint[]), CAST(:users AS text[])) AS wanted (id, user_id), LATERAL (
        SELECT FROM notification_recipient WHERE notification_id = wanted.id AND user_id = wanted.user_id LIMIT 1
    ) AS decided
""")
_STORE = text("""
    INSERT INTO notification_recipient (notification_id, user_id, due_at, dedup_hash, decisions)
    SELECT id, user_id, due_at, hash, CAST(decisions AS jsonb) FROM unnest(
        CAST(:ids AS bigint[]), CAST(:users AS text[]), CAST(:due AS timestamptz[]), CAST(:hashes AS bytea[]),
        CAST(:decisions AS text[])
    ) AS new (id, user_id, due_at, hash, decisions)
""")


@dataclass(frozen=True, slots=True)
class Stored:
    """A notification whose fan-out has been claimed."""

    id: int
    command: Notification
    producer: str
    due_at: datetime
    dedup_hashes: list[bytes]


@dataclass(frozen=True, slots=True)
class Chunk:
    notification: Stored
    user_ids: Sequence[str]
    lane: Lane
    renderings: WorkerResults
    conflicting: Collection[str] = ()
    """Of `user_ids`, those under whose id another producer keeps what may be another person."""


@dataclass(slots=True)
class _Recipient:
    notification: Stored
    source: Source
    person: Person
    key: DedupKey | None
    conflicting: bool
    decisions: dict[str, Decision]

    @property
    def topic(self) -> str:
        return self.notification.command.topic

    @property
    def reaches_the_person(self) -> bool:
        return any(one.code in _GOES_OUT for channel, one in self.decisions.items() if channel != WEBHOOK)

    @property
    def counted_key(self) -> DedupKey | None:
        """What reached the user nowhere is nothing that a later notification could repeat."""
        return self.key if any(decision.code in _GOES_OUT for decision in self.decisions.values()) else None


async def decide(connection: AsyncConnection, outboxes: Outboxes, chunks: Sequence[Chunk]) -> dict[int, int]:
    """Users who were decided on before are skipped. Returns how many were new, by notification."""
    outgoing = await outboxes.begin(connection)
    user_ids = {user_id for chunk in chunks for user_id in chunk.user_ids}
    people, now = await lock_people(connection, user_ids, {chunk.notification.command.topic for chunk in chunks})
    recipients = await _undecided(connection, outgoing, chunks, people)
    repeats, items = Repeats(), DigestItems(outboxes.sealer)
    await repeats.load(connection, [(one.person.user_id, one.key) for one in recipients if one.key])
    reached = dict.fromkeys((chunk.notification.id for chunk in chunks), 0)
    pacer = Pacer()
    for one in recipients:
        original = repeats.original(one.person.user_id, one.key) if one.key else None
        for channel in one.source.wording.topic.channels:
            one.decisions[channel] = (
                _CONFLICT
                if one.conflicting
                else _decide_channel(outgoing, items, one.source, one.person, channel, original, now)
            )
        if key := one.counted_key:
            repeats.remember(one.person.user_id, key, one.notification.id)
        reached[one.notification.id] += 1
        await pacer.pause()
    await outgoing.write(connection)
    await items.write(connection)
    await _store(connection, recipients)
    await link_mail(connection, [(one.person.user_id, one.topic, one.decisions[EMAIL]) for one in recipients])
    await record_received_topics(
        connection, {(one.person.user_id, one.topic) for one in recipients if one.reaches_the_person}
    )
    return reached


def _decide_channel(
    outgoing: Outgoing,
    items: DigestItems,
    source: Source,
    person: Person,
    channel: str,
    original: int | None,
    now: datetime,
) -> Decision:
    topic = source.wording.topic
    if why := person.why_unwanted(topic, channel):
        return Decision(DecisionCode.PREFERENCE, why)
    if original:
        return Decision(DecisionCode.DEDUP, f"The user got notification {original}, which has the same dedup_key.")
    try:
        targets = outgoing.targets(source, person, channel)
        if topic.mandatory or not interrupts(channel):
            return outgoing.add(source, person, channel, targets, None)
        if person.digest_period(topic) is not DigestPeriod.OFF:
            content = outgoing.render(source, person, channel)
            if outgoing.may_digest(source, channel, content):
                return items.add(source, person, channel, content, now)
        return outgoing.add(source, person, channel, targets, person.quiet_until(now))
    except Undeliverable as undeliverable:
        return undeliverable.decision


async def _undecided(
    connection: AsyncConnection, outgoing: Outgoing, chunks: Sequence[Chunk], people: dict[str, Person]
) -> list[_Recipient]:
    recipients: dict[tuple[int, str], _Recipient] = {}
    for chunk in sorted(chunks, key=lambda chunk: chunk.notification.id):
        stored, command = chunk.notification, chunk.notification.command
        topic = outgoing.catalog.topics[command.topic]
        linked = command.linked_record
        about = (
            {"table": linked.table, "id": str(linked.id)} if linked else {"table": "notification", "id": str(stored.id)}
        )
        wording = NotificationRenderer(command, topic, topic.templates, chunk.renderings)
        source = Source(wording, stored.id, stored.producer, chunk.lane, about)
        window = timedelta(seconds=topic.dedup_seconds)
        key = DedupKey(stored.dedup_hashes, stored.due_at, window) if stored.dedup_hashes else None
        for user_id in chunk.user_ids:
            if user_id in people:
                conflicting = user_id in chunk.conflicting
                recipients[stored.id, user_id] = _Recipient(stored, source, people[user_id], key, conflicting, {})
    values = {"ids": [id for id, _ in recipients], "users": [user_id for _, user_id in recipients]}
    for id, user_id in (await connection.execute(_DECIDED, values)).all():
        del recipients[id, user_id]
    return list(recipients.values())


async def _store(connection: AsyncConnection, recipients: Sequence[_Recipient]) -> None:
    values = {
        "ids": [one.notification.id for one in recipients],
        "users": [one.person.user_id for one in recipients],
        "due": [one.notification.due_at for one in recipients],
        "hashes": [key.hashes[0] if (key := one.counted_key) else None for one in recipients],
        "decisions": [
            json.dumps({channel: decision.to_stored() for channel, decision in one.decisions.items()})
            for one in recipients
        ],
    }
    await connection.execute(_STORE, values)
