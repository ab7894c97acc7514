"""Stores posts in the inbox, in group commits."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import text

from postroom.enums import Lane
from postroom_core.broker.topology import INBOX_CHANNEL
from postroom_core.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom_core.inbound.webhook_inbox import INBOX_DESTINATION, PAYLOAD_PURPOSE
from postroom_core.runtime.group_commit import GroupCommitter
from postroom_core.runtime.resources import Runtime

GROUP_LIMIT = 500
# A large payload counts as several, which keeps a group to a few megabytes.
BYTES_PER_PLACE = 16_384

# The order keeps two replicas that were sent the same posts from deadlocking.
_INSERT = text("""
    INSERT INTO email_webhook_inbox (id, kind, provider, post_hash, content_hash, sealed_payload)
    SELECT * FROM unnest(
        CAST(:ids AS bigint[]), CAST(:kinds AS text[]), CAST(:providers AS text[]), CAST(:posts AS bytea[]),
        CAST(:contents AS bytea[]), CAST(:payloads AS bytea[])
    ) AS new (id, kind, provider, post_hash, content_hash, sealed_payload)
    ORDER BY post_hash, id
    ON CONFLICT (post_hash) DO NOTHING RETURNING id
""")
_STORED = text("SELECT post_hash, content_hash FROM email_webhook_inbox WHERE post_hash = ANY (:posts)")


@dataclass(frozen=True, slots=True)
class Arrival:
    kind: str
    provider: str | None
    post_id: bytes
    """The same for a repeat."""
    payload: bytes
    content_hash: bytes | None = None


class InboxWriter:
    def __init__(self, runtime: Runtime) -> None:
        self._database = runtime.database
        self._subkeys = runtime.keyring.subkeys(PAYLOAD_PURPOSE)
        self._grouper = GroupCommitter(self._store_group, limit=GROUP_LIMIT)

    async def store(self, arrival: Arrival) -> bool:
        """Returns after the commit. False when its id has been used before for other content."""
        return await self._grouper.submit(arrival, 1 + len(arrival.payload) // BYTES_PER_PLACE)

    async def _store_group(self, arrivals: Sequence[Arrival]) -> list[bool]:
        posts = [hashlib.sha256(f"{one.provider}\n".encode() + one.post_id).digest() for one in arrivals]
        async with self._database.transaction() as connection:
            ids, _ = await reserve_ids(connection, len(arrivals))
            values = {
                "ids": ids,
                "kinds": [one.kind for one in arrivals],
                "providers": [one.provider for one in arrivals],
                "posts": posts,
                "contents": [one.content_hash for one in arrivals],
                "payloads": [self._subkeys.seal(one.payload, id) for id, one in zip(ids, arrivals, strict=True)],
            }
            new = set((await connection.scalars(_INSERT, values)).all())
            if new:
                deliveries = [_delivery(id, one) for id, one in zip(ids, arrivals, strict=True) if id in new]
                await add_deliveries(connection, deliveries)
            if len(new) == len(arrivals):
                return [True] * len(arrivals)
            stored = {row.post_hash: row.content_hash for row in await connection.execute(_STORED, {"posts": posts})}
        return [stored[post] == one.content_hash for post, one in zip(posts, arrivals, strict=True)]


def _delivery(id: int, arrival: Arrival) -> NewDelivery:
    # An opt-out does not wait behind a campaign's worth of delivery reports.
    lane = Lane.BULK if arrival.provider else Lane.URGENT
    return NewDelivery(id=id, channel=INBOX_CHANNEL, destination=INBOX_DESTINATION, lane=lane)
