"""Checks that the key ring has the keys that the stored data is encrypted with.

Only the key's id at the start of each value is read, so damage elsewhere in a value never counts against the ring.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Select, asc, desc, func, literal, select, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.keyring import HEADER_BYTES, KeyRing
from postroom_core.storage.rules import KeyCheck
from postroom_core.storage.tables import declared

WRONG_KEYS = "POSTROOM_SECRET_KEYS lacks the key that the stored data is encrypted with"

SAMPLE_VALUES = 200
# This is about twenty commands, since each stores a fingerprint, its content and its subject.
FEW_VALUES = 60


def _headers(direction: Callable[[ColumnElement[Any]], ColumnElement[Any]]) -> Select[Any]:
    """All deliveries take their ids from one sequence, so those ids order the values of all the tables by age."""
    samples = []
    for table, (encrypted, order_by, fixed_id) in declared(KeyCheck):
        position = table.c[order_by] if fixed_id is None else literal(fixed_id, BigInteger)
        sample = select(position.label("position"), func.substr(encrypted.column, 1, HEADER_BYTES).label("header"))
        samples.append(sample.order_by(direction(table.c[order_by])).limit(SAMPLE_VALUES))
    ends = union_all(*samples).subquery()
    # NULLs are dropped only here, so that no table is scanned for the last value that it still holds.
    held = select(ends.c.header).where(ends.c.header.is_not(None))
    return held.order_by(direction(ends.c.position)).limit(SAMPLE_VALUES)


_NEWEST, _OLDEST = _headers(desc), _headers(asc)


@dataclass(frozen=True, slots=True)
class KeySample:
    readable: Sequence[bool]
    """Says for each value, oldest first, whether the ring has its key."""

    @property
    def unreadable(self) -> int:
        return self.readable.count(False)

    @property
    def ring_is_wrong(self) -> bool:
        """The majority decides. In a new database a few strays can be the majority, so there the oldest value does."""
        if 2 * self.unreadable <= len(self.readable):
            return False
        return self.unreadable > FEW_VALUES or not self.readable[0]


async def sample_newest(connection: AsyncConnection, keyring: KeyRing) -> KeySample:
    return KeySample([header in keyring.headers for header in await connection.scalars(_NEWEST)][::-1])


async def first_key_is_in_use(connection: AsyncConnection, keyring: KeyRing) -> bool:
    """This is stricter than the key check, which passes in an empty database, and with a mistyped key in front."""
    in_use = keyring.newest_header in (await connection.scalars(_NEWEST)).all()
    return in_use and not (await sample_newest(connection, keyring)).ring_is_wrong


async def sample_oldest(connection: AsyncConnection, keyring: KeyRing) -> KeySample:
    return KeySample([header in keyring.headers for header in await connection.scalars(_OLDEST)])
