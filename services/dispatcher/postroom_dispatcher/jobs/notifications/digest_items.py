"""Adds notifications to users' open digests. The users are locked, so no digest can close in the meantime."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom_core.notifications.channel_decisions import Decision, DecisionCode
from postroom_core.notifications.channels import DATABASE, DIGEST
from postroom_core.notifications.content import NotificationContent
from postroom_core.notifications.user_keys import UserKey, tenant_of
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.bulk_insert import as_arrays, insert_rows, unnest_columns
from postroom_core.storage.tables import DIGEST_ITEMS
from postroom_dispatcher.jobs.notifications.pending import PendingNotification
from postroom_dispatcher.jobs.notifications.users import LockedUser, digest_closes_at
from postroom_schema.tables.notifications import digest, digest_item

TITLE_LENGTH = 200
EXCERPT_LENGTH = 300


class _DigestKey(NamedTuple):
    user_id: UserKey
    topic: str
    channel: str
    closes_at: datetime


_FIND_OPEN = text(f"""
    SELECT wanted.*, open.id
    FROM {unnest_columns(digest, _DigestKey._fields)} AS wanted (user_id, topic, channel, closes_at), LATERAL (
        SELECT id FROM digest
        WHERE user_id = wanted.user_id AND topic = wanted.topic AND channel = wanted.channel
          AND closes_at = wanted.closes_at AND decision IS NULL LIMIT 1
    ) AS open
""")


def _excerpt(words: str, length: int) -> str:
    line = " ".join(words.split(maxsplit=length)[:length])
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"


class DigestItemBatch:
    def __init__(self, keyring: KeyRing) -> None:
        self._keyring = keyring
        self._items: dict[_DigestKey, list[tuple[Decision, int | None, bytes]]] = defaultdict(list)

    def add(self, pending: PendingNotification, user: LockedUser, channel: str, now: datetime) -> Decision:
        topic, content = pending.topic, pending.content(channel, pending.audience(user))
        period = user.digest_period(topic)
        closes_at = digest_closes_at(now, user.zone, period, topic.digest_at)
        which = f"the {period} digest of {user.local_time(closes_at)}"
        if pending.expires_by(closes_at):
            return Decision(DecisionCode.EXPIRED, f"It expires before {which}.")
        decision = Decision(DecisionCode.DIGEST, f"In {which}.")
        item = NotificationContent(
            severity=content.severity,
            title=_excerpt(content.title, TITLE_LENGTH),
            body=_excerpt(content.body, EXCERPT_LENGTH),
            url=content.url,
            classified=content.classified,
            known_classified=content.known_classified,
        )
        key = _DigestKey(user.key, topic.name, channel, closes_at)
        self._items[key].append((decision, pending.notification_id, item.to_json()))
        return decision

    async def write(self, connection: AsyncConnection) -> None:
        if not self._items:
            return
        digests = await self._find_or_add_digests(connection)
        rows = []
        for key, items in self._items.items():
            id = digests[key]
            for decision, notification_id, content_json in items:
                decision.ids.append(id)
                sealed = DIGEST_ITEMS.seal(self._keyring, content_json, digest_id=id)
                rows.append({"digest_id": id, "notification_id": notification_id, "sealed_content": sealed})
        await insert_rows(connection, digest_item, rows)

    async def _find_or_add_digests(self, connection: AsyncConnection) -> dict[_DigestKey, int]:
        """Returns the open digest for each key. A new digest gets a delivery, which closes it when it is due."""
        found = await connection.execute(_FIND_OPEN, as_arrays(_DigestKey._fields, self._items))
        digests = {_DigestKey(*key): id for *key, id in found.all()}
        if new := [key for key in self._items if key not in digests]:
            ids, _ = await reserve_ids(connection, len(new))
            digests |= zip(new, ids, strict=True)
            closings = [
                NewDelivery(
                    id=digests[one],
                    channel=DIGEST,
                    destination=DATABASE,
                    lane=Lane.BULK,
                    tenant=tenant_of(one.user_id),
                    due_at=one.closes_at,
                )
                for one in new
            ]
            await add_deliveries(connection, closings)
            await insert_rows(connection, digest, [one._asdict() | {"id": digests[one]} for one in new])
        return digests
