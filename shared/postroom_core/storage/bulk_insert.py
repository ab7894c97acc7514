"""Inserts many rows with one prepared statement, which takes each column as an array."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Row, Table, text
from sqlalchemy.dialects.postgresql.base import PGDialect
from sqlalchemy.ext.asyncio import AsyncConnection

_DIALECT = PGDialect()  # type: ignore[no-untyped-call]


@cache
def insert_from_arrays(table: Table, columns: tuple[str, ...]) -> str:
    """Return the SQL of an INSERT that has one array parameter for each column, named after it."""
    types = {name: table.c[name].type.compile(_DIALECT).partition(" COLLATE")[0] for name in columns}
    arrays = ", ".join(f"CAST(:{name} AS {sql_type}[])" for name, sql_type in types.items())
    return f"INSERT INTO {table.name} ({', '.join(columns)}) SELECT * FROM unnest({arrays})"


async def insert_rows(
    connection: AsyncConnection, table: Table, rows: Sequence[Mapping[str, object]], suffix: str = ""
) -> Sequence[Row[Any]]:
    """Pass JSON as text. `suffix` is more SQL, such as ON CONFLICT or RETURNING."""
    if not rows:
        return []
    arrays = {name: [row[name] for row in rows] for name in rows[0]}
    result = await connection.execute(text(f"{insert_from_arrays(table, tuple(arrays))} {suffix}"), arrays)
    return result.all() if result.returns_rows else []
