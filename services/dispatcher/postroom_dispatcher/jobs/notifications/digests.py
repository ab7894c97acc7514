"""Closes digests that have fallen due. One transaction both closes a digest and stores its message."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import LinkedRecord
from postroom.enums import Lane
from postroom.notifications import Notification, Severity
from postroom_core.access.producers import DEFAULT_PRODUCER
from postroom_core.accounts.account import EMAIL
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.notifications.channels import DIGEST
from postroom_core.notifications.content import NotificationContent
from postroom_core.notifications.renderer import NotificationRenderer
from postroom_core.notifications.topics import Topic
from postroom_core.notifications.user_keys import UserKey, tenant_of
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.pacer import Pacer
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.tables import DIGEST_ITEMS
from postroom_core.templates.language.isolation import isolation
from postroom_core.templates.language.letters import direction_of
from postroom_core.templates.language.locales import normalize_locale
from postroom_core.templates.layout.markdown_text import escape_markdown, markdown_link
from postroom_core.templates.render_worker import WorkerResults, retry_with_worker
from postroom_core.templates.texts.built_in import Texts
from postroom_dispatcher.channels.database import DatabaseChannel, transient_on_outage
from postroom_dispatcher.jobs.notifications.pending import PendingNotification
from postroom_dispatcher.jobs.notifications.users import lock_and_load_users
from postroom_dispatcher.jobs.notifications.writer import DeliveryWriter, WriterFactory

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
    user: UserKey
    topic: str
    channel: str
    worker_results: WorkerResults = field(default_factory=WorkerResults)
    rendered_for: tuple[int, str] | None = None
    """The number of items and the locale that `worker_results` were made for."""

    @property
    def tenant(self) -> str:
        return tenant_of(self.user)


class DigestJob(DatabaseChannel[Digest]):
    name = DIGEST

    def __init__(self, runtime: Runtime, writers: WriterFactory) -> None:
        self._runtime = runtime
        self._writers = writers
        self._committer = GroupCommitter(self._close_group, limit=GROUP_LIMIT)

    async def prepare(self, connection: AsyncConnection, ids: Sequence[int], destination: str) -> Mapping[int, Digest]:
        return {row.id: Digest(*row) for row in (await connection.execute(_LOAD, {"ids": ids})).all()}

    async def send(self, prepared: Digest) -> Outcome:
        submit = partial(self._committer.submit, prepared)
        return await transient_on_outage(retry_with_worker(DIGEST, prepared.worker_results, submit))

    async def _close_group(self, group: Sequence[Digest]) -> list[Outcome]:
        async with self._runtime.database.transaction() as connection:
            writer = await self._writers.new_writer(connection, {one.tenant for one in group})
            digests = {one.id: one for one in group if one.tenant in writer.tenants}
            keys, topics = {one.user for one in group}, {one.topic for one in group}
            users, now = await lock_and_load_users(connection, keys, topics)
            rows = (await connection.execute(_ITEMS, {"ids": list(digests)})).all()
            decisions, pacer = {}, Pacer()
            for id, count, sealed in rows:
                items = [DIGEST_ITEMS.open(self._runtime.keyring, one, digest_id=id) for one in sealed]
                digest = digests[id]
                user, contents = users[digest.user], [NotificationContent.from_json(one) for one in items]
                locale = normalize_locale(user.locale) if user.locale else ""
                pending = _as_pending(writer, digest, contents, count, locale)
                decisions[id] = writer.decide(pending, user, digest.channel, now)
                await pacer.pause()
            await writer.write(connection)
            stored = [json.dumps(decision.to_stored()) for decision in decisions.values()]
            await connection.execute(_CLOSE, {"ids": list(decisions), "decisions": stored})
        return [Outcome(Verdict.ACCEPTED)] * len(group)


def _as_pending(
    writer: DeliveryWriter, digest: Digest, items: Sequence[NotificationContent], count: int, locale: str
) -> PendingNotification:
    catalog, topic = writer.catalog, writer.catalog.topics[digest.topic].for_tenant(writer.tenants[digest.tenant])
    classes = catalog.digest_classes(topic.name, items)
    if classes and not catalog.has_classified_digest(topic, digest.channel):
        # The items became classified while they waited. Classified text can be left out only without a template.
        topic = topic.model_copy(update={"digest_templates": {}})
    if digest.rendered_for != (count, locale):
        # An item has arrived or the locale has changed since a worker rendered this digest.
        digest.worker_results.clear()
        digest.rendered_for = count, locale
    command = _as_command(topic, digest.channel, items, count, locale, writer.templates.texts(topic.brand, locale))
    renderer = NotificationRenderer(command, topic, topic.digest_templates, digest.worker_results)
    record = LinkedRecord(table="digest", id=digest.id)
    return PendingNotification(
        catalog, writer.templates, renderer, None, DEFAULT_PRODUCER, digest.tenant, Lane.BULK, record, classes
    )


def _as_command(
    topic: Topic, channel: str, items: Sequence[NotificationContent], count: int, locale: str, texts: Texts
) -> Notification:
    more = count - len(items)

    def isolated(words: str) -> str:
        """An item may run in the other direction than the digest around it."""
        same_direction = direction_of(words) == direction_of("", locale)
        return words if same_direction else words.join(isolation(words, as_html=False))

    titles = [escape_markdown(isolated(item.title)) for item in items]
    # Only a mail has room for each item's link and excerpt.
    if channel == EMAIL:
        parts = [
            f"**{markdown_link(isolated(item.title), item.url) if item.url else title}**"
            + (f"\\\n{escape_markdown(isolated(item.body))}" if item.body else "")
            for item, title in zip(items, titles, strict=True)
        ]
    else:
        parts = ["\n".join(f"- {title}" for title in titles)]
    if more:
        parts.append(escape_markdown(texts.get("digest_more", more)))
    listed = [{"title": item.title, "body": item.body, "url": item.url} for item in items]
    # This skips validation, because a digest may be longer than a producer's body is allowed to be.
    return Notification.model_construct(
        topic=topic.name,
        title=texts.get("digest_title", count, topic=topic.translated(locale).title),
        body="\n\n".join(parts),
        locale=locale if texts.is_translated("digest_title") else None,
        severity=max((item.severity for item in items), key=list(Severity).index),
        payload={"count": count} | ({"items": listed, "more": more} if channel in topic.digest_templates else {}),
    )
