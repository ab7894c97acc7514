"""Remembers what a dry run would have changed so far, so that its later steps count what those of a real run find."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Row, Table


class DryRun:
    def __init__(self) -> None:
        self._deleted: dict[Table, set[tuple[object, ...]]] = defaultdict(set)
        self._changed: dict[tuple[Table, object], Mapping[str, object]] = {}
        self._removed: dict[tuple[Table, object], list[tuple[str, object]]] = defaultdict(list)

    def delete(self, table: Table, keys: Iterable[Any]) -> int:
        """Takes primary keys, as rows or as single values. Returns how many of them were not deleted already."""
        deleted, before = self._deleted[table], len(self._deleted[table])
        deleted.update(tuple(key) if isinstance(key, Row) else (key,) for key in keys)
        return len(deleted) - before

    def update(self, table: Table, ids: Iterable[object], **values: object) -> None:
        self._changed |= {(table, id): values for id in ids}

    def remove_entry(self, table: Table, id: object, column: str, entry: object) -> None:
        """Takes an entry out of an array."""
        self._removed[table, id].append((column, entry))

    def view(self, table: Table, row: Row[*tuple[Any, ...]]) -> Mapping[Any, Any] | None:
        """Returns the row as a real run would find it by now, or None if it would be gone. It needs its primary key."""
        key = tuple(row._mapping[column.name] for column in table.primary_key)
        if key in self._deleted[table]:
            return None
        # A row goes with the row that its key refers to, as a message goes with its delivery.
        column = table.primary_key.columns[0]
        while reference := next(iter(column.foreign_keys), None):
            column = reference.column
            if key[:1] in self._deleted[column.table]:
                return None
        values = {**row._mapping, **self._changed.get((table, key[0]), {})}
        for name, entry in self._removed.get((table, key[0]), ()):
            values[name] = [one for one in values[name] if one != entry]
        return values
