"""Caches stored configuration in memory. Every change increments one revision counter, which invalidates the caches."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.database import Database
from postroom_schema.tables.configuration import configuration_revision

T = TypeVar("T")

_READ_REVISION = select(configuration_revision.c.revision)
# The pool makes a new connection object for each checkout, so all caches share one read of the revision per checkout.
_revision_seen: WeakKeyDictionary[AsyncConnection, int] = WeakKeyDictionary()


@asynccontextmanager
async def changing_configuration(database: Database) -> AsyncIterator[AsyncConnection]:
    """Opens the transaction for a change. Incrementing the revision locks its row, so changes run one at a time."""
    async with database.transaction() as connection:
        await invalidate_caches(connection)
        yield connection


@asynccontextmanager
async def holding_configuration(database: Database) -> AsyncIterator[AsyncConnection]:
    """Opens a transaction that takes its turn among the changes, for a change that no cache need learn of."""
    async with database.transaction() as connection:
        await connection.execute(_READ_REVISION.with_for_update())
        yield connection


async def invalidate_caches(connection: AsyncConnection) -> None:
    await connection.execute(update(configuration_revision).values(revision=configuration_revision.c.revision + 1))


class ConfigCache(Generic[T]):
    """Keeps the result of `load`, and loads it again for the first connection taken after a change has committed."""

    def __init__(self, load: Callable[[AsyncConnection], Awaitable[T]]) -> None:
        self._load = load
        self._loaded: tuple[int, T] | None = None

    async def current(self, connection: AsyncConnection) -> T:
        # The revision is read first, so that a change that commits during the load causes one more load.
        if (revision := _revision_seen.get(connection)) is None:
            revision = _revision_seen[connection] = (await connection.execute(_READ_REVISION)).scalar_one()
        if self._loaded is None or self._loaded[0] != revision:
            self._loaded = (revision, await self._load(connection))
        return self._loaded[1]
