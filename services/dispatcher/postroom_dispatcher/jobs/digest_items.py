"""Puts notifications into users' open digests. The users are locked, so no digest closes meanwhile."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom_core.notifications.channel_decisions import Decision, DecisionCode
from postroom_core.notifications.channels import DATABASE, DIGEST
from postroom_core.notifications.content import NotificationContent, NotificationSealer
from postroom_dispatcher.jobs.clock import digest_closes
from postroom_dispatcher.jobs.fan_out.people import Person
from postroom_dispatcher.jobs.outgoing import Source

TITLE_LENGTH = 200
EXCERPT_LENGTH = 300

_WINDOWS = """
    CAST(:user_id AS text[]), CAST(:topic AS text[]), CAST(:channel AS text[]), CAST(:closes_at AS timestamptz[])
"""
_OPEN = text(f"""
    SELECT wanted.*, open.id FROM unnest({_WINDOWS}) AS wanted (user_id, topic, channel, closes_at), LATERAL (
        SELECT id FROM digest
        WHERE user_id = wanted.user_id AND topic = wanted.topic AND channel = wanted.channel
          AND closes_at = wanted.closes_at AND decision IS NULL LIMIT 1
    ) AS open
""")
_ADD_DIGESTS = text(f"""
    INSERT INTO digest (user_id, topic, channel, closes_at, id) SELECT * FROM unnest({_WINDOWS}, CAST(:ids AS bigint[]))
""")
_ADD_ITEMS = text("""
    INSERT INTO digest_item (digest_id, notification_id, sealed_content)
    SELECT * FROM unnest(CAST(:digests AS bigint[]), CAST(:notifications AS bigint[]), CAST(:sealed AS bytea[]))
""")


class _Window(NamedTuple):
    user_id: str
    topic: str
    channel: str
    closes_at: datetime


def _excerpt(words: str, length: int) -> str:
    line = " ".join(words[: 2 * length].split())
    return line if len(line) <= length else line[: length - 1].rstrip() + "…"


def _columns(windows: list[_Window]) -> dict[str, object]:
    return dict(zip(_Window._fields, zip(*windows, strict=True), strict=True))


class DigestItems:
    def __init__(self, sealer: NotificationSealer) -> None:
        self._sealer = sealer
        self._items: dict[_Window, list[tuple[Decision, Source, bytes]]] = defaultdict(list)

    def add(
        self, source: Source, person: Person, channel: str, content: NotificationContent, now: datetime
    ) -> Decision:
        """The decision names its digest after `write`."""
        topic = source.wording.topic
        period = person.digest_period(topic)
        closes_at = digest_closes(now, person.zone, period, topic.digest_at)
        when = f"{closes_at.astimezone(person.zone):%Y-%m-%d %H:%M} ({person.zone.key})"
        if (expires_at := source.wording.command.expires_at) and expires_at <= closes_at:
            return Decision(DecisionCode.EXPIRED, f"It expires before the {period} digest of {when}.")
        decision = Decision(DecisionCode.DIGEST, f"In the {period} digest of {when}.")
        title, body = _excerpt(content.title, TITLE_LENGTH), _excerpt(content.body, EXCERPT_LENGTH)
        item = NotificationContent(
            severity=content.severity,
            title=title,
            body=body,
            url=content.url,
            classified=content.classified,
            known_classified=content.known_classified,
        )
        self._items[_Window(person.user_id, topic.name, channel, closes_at)].append((decision, source, item.to_json()))
        return decision

    async def write(self, connection: AsyncConnection) -> None:
        if not self._items:
            return
        digests = await self._open_digests(connection)
        rows = []
        for window, items in self._items.items():
            id = digests[window]
            for decision, source, content_json in items:
                decision.ids.append(id)
                rows.append((id, source.notification_id, self._sealer.seal(content_json, id)))
        names = ("digests", "notifications", "sealed")
        await connection.execute(_ADD_ITEMS, dict(zip(names, zip(*rows, strict=True), strict=True)))

    async def _open_digests(self, connection: AsyncConnection) -> dict[_Window, int]:
        found = await connection.execute(_OPEN, _columns(list(self._items)))
        digests = {_Window(*window): id for *window, id in found.all()}
        if new := [window for window in self._items if window not in digests]:
            ids, _ = await reserve_ids(connection, len(new))
            digests |= zip(new, ids, strict=True)
            closings = [
                NewDelivery(id=digests[one], channel=DIGEST, destination=DATABASE, lane=Lane.BULK, due_at=one.closes_at)
                for one in new
            ]
            await add_deliveries(connection, closings)
            await connection.execute(_ADD_DIGESTS, _columns(new) | {"ids": ids})
        return digests
