"""Inserts many rows with one prepared statement, which takes each column as an array."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Row, Table, text
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.ext.asyncio import AsyncConnection

_DIALECT = PGDialect()  # type: ignore[no-untyped-call]


@cache
def unnest_columns(table: Table, columns: tuple[str, ...]) -> str:
    """Returns an SQL `unnest(...)` that has one array parameter for each column, named after it."""
    types = {name: table.c[name].type.compile(_DIALECT).partition(" COLLATE")[0] for name in columns}
    return f"unnest({', '.join(f'CAST(:{name} AS {sql_type}[])' for name, sql_type in types.items())})"


def as_arrays(names: Sequence[str], rows: Iterable[Sequence[object]]) -> dict[str, Sequence[object]]:
    """Turn one or more rows into an array parameter for each name."""
    return dict(zip(names, zip(*rows, strict=True), strict=True))


async def insert_rows(
    connection: AsyncConnection, table: Table, rows: Sequence[Mapping[str, object]], suffix: str = ""
) -> Sequence[Row[Any]]:
    """Pass JSON as text. `suffix` is more SQL, such as ON CONFLICT or RETURNING."""
    if not rows:
        return []
    arrays = {name: [row[name] for row in rows] for name in rows[0]}
    insert = f"INSERT INTO {table.name} ({', '.join(arrays)}) SELECT * FROM {unnest_columns(table, tuple(arrays))}"
    result = await connection.execute(text(f"{insert} {suffix}"), arrays)
    return result.all() if result.returns_rows else []
