"""The fan-out: a delivery that turns a notification into each user's deliveries, a chunk to a transaction."""

import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.delivery.channel import Finish
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.states import State
from postroom_core.notifications.channels import FAN_OUT
from postroom_core.notifications.resolvers import MAX_URGENT_USERS
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.render_worker import WorkerResults, retry_with_worker
from postroom_dispatcher.channels.database import DatabaseChannel, transient_on_outage
from postroom_dispatcher.jobs.fan_out.audience import Audiences, Progress, ResolverError
from postroom_dispatcher.jobs.fan_out.decisions import Chunk, Stored, decide
from postroom_dispatcher.jobs.outgoing import Outboxes

# A chunk's users are locked while it is decided, so this also bounds the wait of an urgent notification to one of them.
CHUNK_USERS = 250
# Well inside the engine's limit for one attempt.
ATTEMPT_SECONDS = 600
# Throttled spends no attempt.
_HANDED_BACK = Outcome(Verdict.THROTTLED, "continued", "It goes on from where it stopped.")

_LOAD = text("""
    SELECT id, producer, reached, remaining, resume_after, sealed_command, created_at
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


@dataclass(frozen=True, slots=True)
class FanOut:
    notification: Stored
    progress: Progress
    reached: int


class FanOutChannel(DatabaseChannel[FanOut]):
    name = FAN_OUT

    def __init__(self, runtime: Runtime, outboxes: Outboxes) -> None:
        self._runtime = runtime
        self._outboxes = outboxes
        self._audiences = Audiences(runtime)
        self._dedup_keys = runtime.keyring.subkeys("dedup")
        # Small notifications share a transaction, large ones take turns, and neither kind queues behind the other.
        self._groupers = {lane: GroupCommitter(self._decide_group, limit=CHUNK_USERS) for lane in Lane}

    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, FanOut | Finish]:
        prepared: dict[int, FanOut | Finish] = {}
        for row in (await connection.execute(_LOAD, {"ids": ids})).all():
            if row.sealed_command is None:
                prepared[row.id] = Finish(State.SENT)
                continue
            command = self._outboxes.sealer.open_command(row.sealed_command, row.id)
            key = command.dedup_key
            hashes = self._dedup_keys.digests(f"{command.topic}\0{key}".encode()) if key else []
            due_at = max(row.created_at, command.send_after or row.created_at)
            stored = Stored(row.id, command, row.producer, due_at, hashes)
            prepared[row.id] = FanOut(stored, Progress(row.remaining, row.resume_after), row.reached)
        return prepared

    async def send(self, parcel: FanOut) -> Outcome:
        try:
            return await transient_on_outage(self._work_off(parcel))
        except ResolverError as error:
            return Outcome(Verdict.TRANSIENT, "resolver", str(error))

    async def _work_off(self, parcel: FanOut) -> Outcome:
        notification, progress, named = parcel.notification, parcel.progress, parcel.reached
        deadline = time.monotonic() + ATTEMPT_SECONDS
        while True:
            user_ids, conflicting, progress = await self._audiences.next_page(
                notification.command.topic, notification.producer, progress, CHUNK_USERS
            )
            named += len(user_ids)
            lane = Lane.URGENT if named <= MAX_URGENT_USERS else Lane.BULK
            chunk = Chunk(notification, user_ids, lane, WorkerResults(), conflicting)
            submit = partial(self._groupers[lane].submit, (chunk, progress), len(user_ids), notification.producer)
            await retry_with_worker((notification.producer, lane), chunk.renderings, submit)
            if not progress.remaining:
                return Outcome(Verdict.ACCEPTED)
            if self._runtime.stopping.is_set() or time.monotonic() > deadline:
                return _HANDED_BACK

    async def _decide_group(self, group: Sequence[tuple[Chunk, Progress]]) -> list[None]:
        async with self._runtime.database.transaction() as connection:
            reached = await decide(connection, self._outboxes, [chunk for chunk, _ in group])
            latest = {chunk.notification.id: progress for chunk, progress in group}
            steps = [
                {"id": id, "reached": reached[id], "remaining": progress.remaining, "after": progress.after}
                for id, progress in latest.items()
            ]
            await connection.execute(_ADVANCE, {"ids": list(latest), "steps": json.dumps(steps)})
        return [None] * len(group)

    async def close(self) -> None:
        await self._audiences.close()
        await self._outboxes.close()
