"""Keeps a user from getting the same `dedup_key` twice within the topic's window."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.notifications.user_keys import UserKey
from postroom_core.storage.bulk_insert import as_arrays

_EARLIER = text("""
    SELECT wanted.user_id, wanted.hash, earlier.notification_id, earlier.due_at
    FROM unnest(CAST(:users AS text[]), CAST(:hashes AS bytea[]), CAST(:since AS timestamptz[]),
                CAST(:until AS timestamptz[])) AS wanted (user_id, hash, since, until),
    LATERAL (
        SELECT notification_id, due_at FROM notification_recipient
        WHERE dedup_hash = wanted.hash AND user_id = wanted.user_id AND due_at > since AND due_at < until LIMIT 1
    ) AS earlier
""")


@dataclass(frozen=True, slots=True)
class DedupKey:
    hashes: list[bytes]
    """The hash of the dedup key under each secret key, newest first."""
    due_at: datetime
    window: timedelta


class DedupIndex:
    """Looks both back and ahead in time, since a large fan-out may reach a user after a later, small one has."""

    def __init__(self) -> None:
        self._received: dict[tuple[UserKey, bytes], list[tuple[int, datetime]]] = defaultdict(list)

    async def load(self, connection: AsyncConnection, wanted: Iterable[tuple[UserKey, DedupKey]]) -> None:
        rows = [
            (user, hash, key.due_at - key.window, key.due_at + key.window)
            for user, key in wanted
            for hash in key.hashes
        ]
        if rows:
            values = as_arrays(("users", "hashes", "since", "until"), rows)
            for user, hash, notification_id, due_at in (await connection.execute(_EARLIER, values)).all():
                self._received[user, hash].append((notification_id, due_at))

    def find_original(self, user: UserKey, key: DedupKey) -> int | None:
        """Returns the id of the notification that this one would repeat, if there is one."""
        received = (one for hash in key.hashes for one in self._received.get((user, hash), ()))
        return next((id for id, due_at in received if abs(due_at - key.due_at) < key.window), None)

    def remember(self, user: UserKey, key: DedupKey, notification_id: int) -> None:
        self._received[user, key.hashes[0]].append((notification_id, key.due_at))
