"""Compares a section of the configuration file with the stored entries, and writes the difference."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Table, delete, func, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import PostroomError

Slug = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")]


class ConfigModel(BaseModel):
    """An entry of the configuration file. Unknown keys are refused, so that a typo is noticed."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


Entry = TypeVar("Entry", bound=ConfigModel)


class ConfigurationError(PostroomError):
    """The configuration is invalid. `problems` has one sentence for each mistake."""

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


@dataclass(frozen=True, slots=True)
class Remove:
    """Deletes the row of an entry that is absent from the file. `postroom apply` prints `detail` with it."""

    detail: str = ""


@dataclass(frozen=True, slots=True)
class Disable:
    """Sets `values` in the row of an entry that is absent from the file, because stored work still refers to it."""

    values: Mapping[str, Any]
    detail: str


class Keep:
    """Leaves an entry that is absent from the file as it is."""


def changed_fields(before: BaseModel, after: BaseModel) -> str:
    old, new = dict(before), dict(after)
    return ", ".join(field for field in new | old if old.get(field) != new.get(field))


@dataclass(frozen=True)
class Section(Generic[Entry]):
    """Says how the entries of one section are stored, and what happens to one that is absent from the file."""

    kind: str | Callable[[Entry], str]
    """The word for an entry in a `Change`, such as `provider`."""
    table: Table
    row: Callable[[Entry], dict[str, Any]]
    """Returns an entry's columns, including `name` and the rest of the primary key."""
    if_absent: Remove | Disable | Keep
    describe_new: Callable[[Entry], str] = lambda _: ""
    describe_change: Callable[[Entry, Entry], str] = changed_fields
    title: Callable[[Entry], str] | None = None
    """Names an entry in a `Change`, if its name alone does not."""

    async def apply(
        self, connection: AsyncConnection, stored: Iterable[Entry], listed: Iterable[Entry]
    ) -> list[Change]:
        """Handles the `stored` entries that the file omits, then writes the new and changed ones, each in order."""
        before = {self._key(entry): entry for entry in stored}
        after = {self._key(entry): entry for entry in listed}
        changes, written = [], []
        for key, entry in before.items():
            if key not in after:
                changes += await self._handle_absent(connection, entry)
        for key, entry in after.items():
            if key not in before:
                changes.append(self._change("add", entry, self.describe_new(entry)))
            elif changed_fields(before[key], entry):
                changes.append(self._change("change", entry, self.describe_change(before[key], entry)))
            else:
                continue
            written.append(entry)
        await self.upsert(connection, *written)
        return changes

    async def upsert(self, connection: AsyncConnection, *entries: Entry) -> None:
        if rows := list(map(self.row, entries)):
            statement = insert(self.table)
            values = self._stamped({name: statement.excluded[name] for name in rows[0]})
            await connection.execute(statement.on_conflict_do_update(self.table.primary_key, set_=values), rows)

    async def _handle_absent(self, connection: AsyncConnection, entry: Entry) -> list[Change]:
        key = dict(self._key(entry))
        match self.if_absent:
            case Remove(detail):
                await connection.execute(delete(self.table).filter_by(**key))
            case Disable(values, detail) if not values.items() <= self.row(entry).items():
                await connection.execute(update(self.table).filter_by(**key).values(self._stamped(values)))
            case _:
                return []
        return [self._change("remove", entry, detail)]

    def _key(self, entry: Entry) -> tuple[tuple[str, Any], ...]:
        row = self.row(entry)
        return tuple((column.name, row[column.name]) for column in self.table.primary_key)

    def _stamped(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {**values, "updated_at": func.now()} if "updated_at" in self.table.c else {**values}

    def _change(self, action: Literal["add", "change", "remove"], entry: Entry, detail: str) -> Change:
        kind = self.kind if isinstance(self.kind, str) else self.kind(entry)
        return Change(action, kind, self.title(entry) if self.title else self.row(entry)["name"], detail)


def settings_json(entry: ConfigModel, *own_columns: str) -> dict[str, Any]:
    """Returns the `settings` column: the fields that have no column of their own and differ from their default."""
    return entry.model_dump(mode="json", exclude=set(own_columns), exclude_defaults=True)


def listed_twice(entries: Iterable[str]) -> list[str]:
    """Returns a problem for each repeated entry. An entry is a kind and a name, such as `provider main`."""
    return [f"{entry} is listed {count} times" for entry, count in Counter(entries).items() if count > 1]
