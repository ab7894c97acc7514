"""Turns a notification into deliveries. It commits a chunk of users at a time, and can resume."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import LinkedRecord
from postroom.enums import Lane
from postroom.notifications import Notification
from postroom_core.delivery.channel import Finish
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.notifications.channel_decisions import Decision, DecisionCode
from postroom_core.notifications.channels import FAN_OUT
from postroom_core.notifications.content import open_command
from postroom_core.notifications.renderer import NotificationRenderer
from postroom_core.notifications.resolvers import MAX_URGENT_USERS
from postroom_core.notifications.unsubscribe_page import record_received_topics
from postroom_core.notifications.user_keys import UserKey
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.pacer import Pacer
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.bulk_insert import insert_rows
from postroom_core.templates.render_worker import WorkerResults, retry_with_worker
from postroom_dispatcher.channels.database import DatabaseChannel, transient_on_outage
from postroom_dispatcher.jobs.notifications.audience import AudienceReader, Progress, ResolverError
from postroom_dispatcher.jobs.notifications.channel_rules import SYSTEM_CHANNELS
from postroom_dispatcher.jobs.notifications.dedup import DedupIndex, DedupKey
from postroom_dispatcher.jobs.notifications.pending import PendingNotification
from postroom_dispatcher.jobs.notifications.users import LockedUser, lock_and_load_users
from postroom_dispatcher.jobs.notifications.writer import DeliveryWriter, WriterFactory
from postroom_schema.tables.notifications import notification_recipient

# A chunk locks its users, so its size also limits how long an urgent notification to one of them can wait.
CHUNK_USERS = 250
# This is well within the engine's time limit for one attempt.
ATTEMPT_SECONDS = 600
# THROTTLED hands an unfinished fan-out back to the engine without spending an attempt.
_HANDED_BACK = Outcome(Verdict.THROTTLED, "continued", "It goes on from where it stopped.")
_SENT_NOW_OR_LATER = (DecisionCode.SEND, DecisionCode.QUIET_HOURS, DecisionCode.DIGEST)
_CONFLICT = Decision(DecisionCode.USER_CONFLICT, "A resolver gave other details than the user's owner has stored.")

_LOAD = text("""
    SELECT id, producer, notification.tenant, reached, remaining, resume_after, sealed_command, created_at
    FROM notification JOIN delivery USING (id) WHERE notification.id = ANY (:ids) AND delivery.id = ANY (:ids)
""")
# A dispatcher that has lost its lease may write an older position. That repeats chunks, which changes nothing.
_ADVANCE = text("""
    UPDATE notification
    SET reached = notification.reached + step.reached,
        remaining = CASE WHEN fanned_out_at IS NULL THEN step.remaining ELSE '{}' END,
        resume_after = CASE WHEN fanned_out_at IS NULL THEN step.after END,
        fanned_out_at = coalesce(fanned_out_at, CASE WHEN step.remaining = '{}' THEN now() END),
        sealed_command = CASE WHEN step.remaining <> '{}' THEN sealed_command END
    FROM jsonb_to_recordset(CAST(:steps AS jsonb)) AS step (id bigint, reached int, remaining text[], after text)
    WHERE notification.id = ANY (:ids) AND notification.id = step.id
""")
_ALREADY_HANDLED = text("""
    SELECT wanted.* FROM unnest(CAST(:ids AS bigint[]), CAST(:users AS text[])) AS wanted (id, user_id), LATERAL (
        SELECT FROM notification_recipient WHERE notification_id = wanted.id AND user_id = wanted.user_id LIMIT 1
    ) AS decided
""")


@dataclass(frozen=True, slots=True)
class FanOut:
    """A notification whose fan-out this dispatcher has claimed, and how far earlier attempts got."""

    id: int
    command: Notification
    producer: str
    tenant: str
    due_at: datetime
    dedup_hashes: list[bytes]
    progress: Progress
    reached: int


@dataclass(frozen=True, slots=True)
class UserChunk:
    notification: FanOut
    users: Sequence[UserKey]
    lane: Lane
    worker_results: WorkerResults
    conflicting: Collection[UserKey]
    """Another producer stores different details under these users' ids, so they may be different people."""
    progress: Progress
    """Where the fan-out resumes once this chunk is committed."""


@dataclass(slots=True)
class _Recipient:
    chunk: UserChunk
    pending: PendingNotification
    user: LockedUser
    key: DedupKey | None
    decisions: dict[str, Decision] = field(default_factory=dict)

    @property
    def channels_used(self) -> list[str]:
        return [channel for channel, decision in self.decisions.items() if decision.code in _SENT_NOW_OR_LATER]

    def row(self) -> dict[str, object]:
        return {
            "notification_id": self.chunk.notification.id,
            "user_id": self.user.key,
            "due_at": self.chunk.notification.due_at,
            # If nothing went out, a later notification with the same key is not a repeat.
            "dedup_hash": self.key.hashes[0] if self.key and self.channels_used else None,
            "decisions": json.dumps({channel: decision.to_stored() for channel, decision in self.decisions.items()}),
        }


class FanOutJob(DatabaseChannel[FanOut]):
    name = FAN_OUT

    def __init__(self, runtime: Runtime, writers: WriterFactory) -> None:
        self._runtime = runtime
        self._writers = writers
        self._audience = AudienceReader(runtime)
        self._dedup_keys = runtime.keyring.subkeys("dedup")
        # Small notifications share a transaction, large ones take turns, and neither kind queues behind the other.
        self._committers = {lane: GroupCommitter(self._commit_group, limit=CHUNK_USERS) for lane in Lane}

    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, FanOut | Finish]:
        prepared: dict[int, FanOut | Finish] = {}
        for row in (await connection.execute(_LOAD, {"ids": ids})).all():
            if row.sealed_command is None:
                prepared[row.id] = Finish(State.SENT)
                continue
            command = open_command(self._runtime.keyring, row)
            key = command.dedup_key
            hashes = self._dedup_keys.digests(f"{command.topic}\0{key}".encode()) if key else []
            due_at = max(row.created_at, command.send_after or row.created_at)
            progress = Progress(row.remaining, row.resume_after)
            prepared[row.id] = FanOut(row.id, command, row.producer, row.tenant, due_at, hashes, progress, row.reached)
        return prepared

    async def send(self, prepared: FanOut) -> Outcome:
        try:
            return await transient_on_outage(self._run(prepared))
        except ResolverError as error:
            return Outcome(Verdict.TRANSIENT, "resolver", str(error))

    async def _run(self, notification: FanOut) -> Outcome:
        progress, user_count = notification.progress, notification.reached
        deadline = time.monotonic() + ATTEMPT_SECONDS
        while True:
            users, conflicting, progress = await self._audience.next_page(
                notification.tenant, notification.command.topic, notification.producer, progress, CHUNK_USERS
            )
            user_count += len(users)
            lane = Lane.URGENT if user_count <= MAX_URGENT_USERS else Lane.BULK
            chunk = UserChunk(notification, users, lane, WorkerResults(), conflicting, progress)
            submit = partial(self._committers[lane].submit, chunk, len(users), notification.producer)
            await retry_with_worker((notification.producer, lane), chunk.worker_results, submit)
            if not progress.remaining:
                return Outcome(Verdict.ACCEPTED)
            if self._runtime.stopping.is_set() or time.monotonic() > deadline:
                return _HANDED_BACK

    async def _commit_group(self, chunks: Sequence[UserChunk]) -> list[None]:
        async with self._runtime.database.transaction() as connection:
            writer = await self._writers.new_writer(connection, {chunk.notification.tenant for chunk in chunks})
            reached = await _fan_out(connection, writer, chunks)
            latest = {chunk.notification.id: chunk.progress for chunk in chunks}
            steps = [
                {"id": id, "reached": reached[id], "remaining": progress.remaining, "after": progress.after}
                for id, progress in latest.items()
            ]
            await connection.execute(_ADVANCE, {"ids": list(latest), "steps": json.dumps(steps)})
        return [None] * len(chunks)

    async def close(self) -> None:
        await self._audience.close()
        await self._writers.close()


async def _fan_out(connection: AsyncConnection, writer: DeliveryWriter, chunks: Sequence[UserChunk]) -> dict[int, int]:
    """Decides and stores what each user gets. Returns how many users were new, by notification id."""
    keys = {key for chunk in chunks for key in chunk.users}
    users, now = await lock_and_load_users(connection, keys, {chunk.notification.command.topic for chunk in chunks})
    recipients = await _new_recipients(connection, writer, chunks, users)
    dedup = DedupIndex()
    await dedup.load(connection, [(one.user.key, one.key) for one in recipients if one.key])
    reached = dict.fromkeys((chunk.notification.id for chunk in chunks), 0)
    pacer = Pacer()
    for one in recipients:
        user, notification_id = one.user.key, one.chunk.notification.id
        original = dedup.find_original(user, one.key) if one.key else None
        conflicts = user in one.chunk.conflicting
        for name in one.pending.topic.channels:
            one.decisions[name] = _CONFLICT if conflicts else writer.decide(one.pending, one.user, name, now, original)
        if one.key and one.channels_used:
            dedup.remember(user, one.key, notification_id)
        reached[notification_id] += 1
        await pacer.pause()
    await writer.write(connection)
    await insert_rows(connection, notification_recipient, [one.row() for one in recipients])
    received = [one for one in recipients if any(name not in SYSTEM_CHANNELS for name in one.channels_used)]
    await record_received_topics(connection, {(one.user.key, one.pending.topic.name) for one in received})
    return reached


async def _new_recipients(
    connection: AsyncConnection, writer: DeliveryWriter, chunks: Sequence[UserChunk], users: dict[UserKey, LockedUser]
) -> list[_Recipient]:
    """Leaves out the users who have been erased, or who were handled before."""
    recipients: dict[tuple[int, UserKey], _Recipient] = {}
    for chunk in sorted(chunks, key=lambda chunk: chunk.notification.id):
        claimed, command = chunk.notification, chunk.notification.command
        if claimed.tenant not in writer.tenants:
            continue
        topic = writer.catalog.topics[command.topic].for_tenant(writer.tenants[claimed.tenant])
        record = command.linked_record or LinkedRecord(table="notification", id=claimed.id)
        renderer = NotificationRenderer(command, topic, topic.templates, chunk.worker_results)
        pending = PendingNotification(
            writer.catalog, writer.templates, renderer, claimed.id, claimed.producer, claimed.tenant, chunk.lane, record
        )
        window = timedelta(seconds=topic.dedup_seconds)
        key = DedupKey(claimed.dedup_hashes, claimed.due_at, window) if claimed.dedup_hashes else None
        for user in chunk.users:
            if user in users:
                recipients[claimed.id, user] = _Recipient(chunk, pending, users[user], key)
    values = {"ids": [id for id, _ in recipients], "users": [user for _, user in recipients]}
    for id, user in (await connection.execute(_ALREADY_HANDLED, values)).all():
        del recipients[id, user]
    return list(recipients.values())
