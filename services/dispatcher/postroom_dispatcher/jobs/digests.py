"""Closes digests that have fallen due. Closing one and storing its message are one transaction."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom.notifications import Notification, Severity
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.notifications.channel_decisions import Decision, DecisionCode
from postroom_core.notifications.channels import DIGEST, EMAIL
from postroom_core.notifications.content import NotificationContent
from postroom_core.notifications.renderer import NotificationRenderer, as_markdown, markdown_link
from postroom_core.notifications.topics import Topic
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.pacer import Pacer
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.render_worker import WorkerResults, retry_with_worker
from postroom_dispatcher.channels.database import DatabaseChannel, transient_on_outage
from postroom_dispatcher.jobs.fan_out.people import Person, lock_people
from postroom_dispatcher.jobs.outgoing import Outboxes, Outgoing, Source, Undeliverable, link_mail

LISTED_ITEMS = 50
GROUP_LIMIT = 100

_LOAD = text("SELECT id, user_id, topic, channel FROM digest WHERE id = ANY (:ids)")
# A closed digest has no items left, so a second attempt finds nothing to send.
_ITEMS = text(f"""
    SELECT wanted.id, total.count, ARRAY(
        SELECT sealed_content FROM digest_item WHERE digest_id = wanted.id ORDER BY notification_id LIMIT {LISTED_ITEMS}
    )
    FROM unnest(CAST(:ids AS bigint[])) AS wanted (id),
    LATERAL (SELECT count(*) FROM digest_item WHERE digest_id = wanted.id) AS total
    WHERE total.count > 0
""")
_CLOSE = text("""
    WITH emptied AS (DELETE FROM digest_item WHERE digest_id = ANY (:ids))
    UPDATE digest SET decision = CAST(closed.decision AS jsonb)
    FROM unnest(CAST(:ids AS bigint[]), CAST(:decisions AS text[])) AS closed (id, decision)
    WHERE digest.id = ANY (:ids) AND digest.id = closed.id
""")


@dataclass(slots=True)
class Digest:
    id: int
    user_id: str
    topic: str
    channel: str
    renderings: WorkerResults = field(default_factory=WorkerResults)
    rendered_count: int = 0


class DigestChannel(DatabaseChannel[Digest]):
    name = DIGEST

    def __init__(self, runtime: Runtime, outboxes: Outboxes) -> None:
        self._database = runtime.database
        self._outboxes = outboxes
        self._grouper = GroupCommitter(self._close_group, limit=GROUP_LIMIT)

    async def prepare(self, connection: AsyncConnection, ids: Sequence[int], destination: str) -> Mapping[int, Digest]:
        return {row.id: Digest(*row) for row in (await connection.execute(_LOAD, {"ids": ids})).all()}

    async def send(self, parcel: Digest) -> Outcome:
        submit = partial(self._grouper.submit, parcel)
        return await transient_on_outage(retry_with_worker(DIGEST, parcel.renderings, submit))

    async def _close_group(self, group: Sequence[Digest]) -> list[Outcome]:
        digests = {digest.id: digest for digest in group}
        async with self._database.transaction() as connection:
            outgoing = await self._outboxes.begin(connection)
            people, now = await lock_people(connection, {one.user_id for one in group}, {one.topic for one in group})
            decisions = {}
            rows = (await connection.execute(_ITEMS, {"ids": list(digests)})).all()
            pacer = Pacer()
            for id, count, sealed in rows:
                digest, items = digests[id], [self._outboxes.sealer.open(one, id) for one in sealed]
                topic = outgoing.catalog.topics[digest.topic]
                classes = outgoing.catalog.digest_classes(topic.name, items)
                if classes and not outgoing.catalog.has_classified_digest(topic, digest.channel):
                    # Its items were classified while they waited. A template cannot go without them; plain words can.
                    topic = topic.model_copy(update={"digest_templates": {}})
                summary = _summary(topic, digest.channel, items, count)
                if digest.rendered_count != count:
                    # An item has come since a worker rendered this digest, and would be missing from that rendering.
                    digest.renderings.clear()
                    digest.rendered_count = count
                wording = NotificationRenderer(summary, topic, topic.digest_templates, digest.renderings)
                source = Source(wording, None, DEFAULT_PRODUCER, Lane.BULK, {"table": "digest", "id": str(id)}, classes)
                decisions[id] = _decide(outgoing, source, people[digest.user_id], digest.channel, now)
                await pacer.pause()
            await outgoing.write(connection)
            mailed = [one for one in digests.values() if one.id in decisions and one.channel == EMAIL]
            await link_mail(connection, [(one.user_id, one.topic, decisions[one.id]) for one in mailed])
            stored = [json.dumps(decision.to_stored()) for decision in decisions.values()]
            await connection.execute(_CLOSE, {"ids": list(decisions), "decisions": stored})
        return [Outcome(Verdict.ACCEPTED)] * len(group)


def _decide(outgoing: Outgoing, source: Source, person: Person, channel: str, now: datetime) -> Decision:
    if why := person.why_unwanted(source.wording.topic, channel):
        return Decision(DecisionCode.PREFERENCE, why)
    try:
        return outgoing.add(source, person, channel, outgoing.targets(source, person, channel), person.quiet_until(now))
    except Undeliverable as undeliverable:
        return undeliverable.decision


def _summary(topic: Topic, channel: str, items: Sequence[NotificationContent], count: int) -> Notification:
    more = count - len(items)
    if channel == EMAIL:
        parts = [
            f"**{markdown_link(item.title, item.url) if item.url else as_markdown(item.title)}**"
            + (f"\\\n{as_markdown(item.body)}" if item.body else "")
            for item in items
        ]
    else:
        parts = ["\n".join(f"- {as_markdown(item.title)}" for item in items)]
    listed = [{"title": item.title, "body": item.body, "url": item.url} for item in items]
    # Not validated: a digest may be longer than a producer's body.
    return Notification.model_construct(
        topic=topic.name,
        title=f"{topic.title}: {count:,} {'update' if count == 1 else 'updates'}",
        body="\n\n".join([*parts, f"And {more:,} more."] if more else parts),
        severity=max((item.severity for item in items), key=list(Severity).index),
        payload={"count": count} | ({"items": listed, "more": more} if channel in topic.digest_templates else {}),
    )
