"""Judges a key ring by which keys the stored data is under.

Only the key's id at the start of each value is read, so damage elsewhere in a value is never held against the ring.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, asc, desc, func, literal, select, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.keyring import HEADER_BYTES, KeyRing
from postroom_schema.tables.email import email_content
from postroom_schema.tables.feedback import email_webhook_inbox
from postroom_schema.tables.intake import idempotency_key
from postroom_schema.tables.notifications import notification_message
from postroom_schema.tables.notifications_people import push_device
from postroom_schema.tables.suppressions import lasting_key

WRONG_KEYS = "POSTROOM_SECRET_KEYS lacks the key that the stored data is encrypted with"

SAMPLE_VALUES = 200
# About twenty commands, each of which stores a fingerprint and its content.
FEW_VALUES = 40

# These ids all come from the deliveries' sequence, so they order the values of all the tables by age.
_BY_DELIVERY = (
    (idempotency_key.c.message_id, idempotency_key.c.sealed_fingerprint),
    (email_content.c.message_id, email_content.c.sealed),
    (notification_message.c.id, notification_message.c.sealed_content),
    (email_webhook_inbox.c.id, email_webhook_inbox.c.sealed_payload),
)
# These count as older than any delivery, and lasting keys, which an installation stores first, as the oldest.
_BY_RANK = ((-1, push_device.c.id, push_device.c.sealed_token), (-2, lasting_key.c.name, lasting_key.c.sealed))


def _headers(direction: Callable[[ColumnElement[Any]], ColumnElement[Any]]) -> Select[Any]:
    sources = [(id, id, sealed) for id, sealed in _BY_DELIVERY]
    ranked = [(literal(rank, BigInteger), key, sealed) for rank, key, sealed in _BY_RANK]
    ends = union_all(
        *(
            select(position.label("position"), func.substr(sealed, 1, HEADER_BYTES).label("header"))
            .order_by(direction(key))
            .limit(SAMPLE_VALUES)
            for position, key, sealed in (*sources, *ranked)
        )
    ).subquery()
    # Emptied values are dropped only here, so that no table is searched for the last one that it still holds.
    held = select(ends.c.header).where(ends.c.header.is_not(None))
    return held.order_by(direction(ends.c.position)).limit(SAMPLE_VALUES)


_NEWEST, _OLDEST = _headers(desc), _headers(asc)


@dataclass(frozen=True, slots=True)
class KeySample:
    readable: Sequence[bool]
    """For each value, oldest first, whether the ring has its key."""

    @property
    def unreadable(self) -> int:
        return self.readable.count(False)

    @property
    def ring_is_wrong(self) -> bool:
        """The majority decides. In a young database a few strays can be the majority, so there the first key stands."""
        if 2 * self.unreadable <= len(self.readable):
            return False
        return self.unreadable > FEW_VALUES or not self.readable[0]


async def sample_newest(connection: AsyncConnection, keyring: KeyRing) -> KeySample:
    return KeySample([header in keyring.headers for header in await connection.scalars(_NEWEST)][::-1])


async def sample_oldest(connection: AsyncConnection, keyring: KeyRing) -> KeySample:
    return KeySample([header in keyring.headers for header in await connection.scalars(_OLDEST)])
