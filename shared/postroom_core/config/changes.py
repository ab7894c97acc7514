"""What operators configure lives in rows. One counter says when any of it has changed."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import PostroomError
from postroom_core.runtime.database import Database
from postroom_schema.tables.configuration import configuration_revision

T = TypeVar("T")

Slug = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")]

_READ_REVISION = select(configuration_revision.c.revision)
# The pool hands out a new object each time, so all snapshots share one round trip for as long as it is held.
_revision_seen: WeakKeyDictionary[AsyncConnection, int] = WeakKeyDictionary()


class ConfigModel(BaseModel):
    """An entry of the configuration file. An unknown key is refused, so a typo never passes."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class ConfigurationError(PostroomError):
    """Everything that is wrong with a change, a sentence each."""

    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(self.problems))


@dataclass(frozen=True, slots=True)
class Change:
    """One line of the difference that `postroom apply` prints."""

    action: Literal["add", "change", "remove", "warn"]
    kind: str
    name: str
    detail: str = ""


def difference(kind: str, name: str, before: BaseModel | None, after: BaseModel, if_new: str = "") -> Change | None:
    """`if_new` is the detail of an addition. That of a change lists the fields."""
    if before is None:
        return Change("add", kind, name, if_new)
    fields = [field for field, value in after if value != getattr(before, field)]
    return Change("change", kind, name, ", ".join(fields)) if fields else None


def listed_twice(entries: Iterable[str]) -> list[str]:
    """`entries` are such as `provider main`."""
    return [f"{entry} is listed {count} times" for entry, count in Counter(entries).items() if count > 1]


@asynccontextmanager
async def changing_configuration(database: Database) -> AsyncIterator[AsyncConnection]:
    """The transaction for any change to configured rows. Changes take turns, and all snapshots notice."""
    async with database.transaction() as connection:
        await connection.execute(update(configuration_revision).values(revision=configuration_revision.c.revision + 1))
        yield connection


class Snapshot(Generic[T]):
    """Configured rows, kept in memory and loaded again for the first connection taken after a change's commit."""

    def __init__(self, load: Callable[[AsyncConnection], Awaitable[T]]) -> None:
        self._load = load
        self._loaded: tuple[int, T] | None = None

    async def current(self, connection: AsyncConnection) -> T:
        # The revision is read first: a change that lands during the load then causes one more load.
        if (revision := _revision_seen.get(connection)) is None:
            revision = _revision_seen[connection] = (await connection.execute(_READ_REVISION)).scalar_one()
        if self._loaded is None or self._loaded[0] != revision:
            self._loaded = (revision, await self._load(connection))
        return self._loaded[1]
