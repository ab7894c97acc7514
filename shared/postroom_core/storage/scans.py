"""Reads a whole table in pieces, so that no statement runs long and no transaction holds back vacuum."""

from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from sqlalchemy import Column, ColumnElement, Row, Select, Table, func, select, tuple_

from postroom_core.runtime.database import Database

PAGE_ROWS = 500
GROUP_BYTES = 16_000_000


async def scan(
    database: Database, table: Table, query: Select[*tuple[Any, ...]], size: int
) -> AsyncGenerator[list[Row[Any]], None]:
    """Runs `query` on `size` rows of the table at a time. No connection is held while the caller has a page."""
    key = tuple_(*table.primary_key)
    rest: list[ColumnElement[bool]] = []
    while True:
        async with database.autocommit() as connection:
            end = select(*table.primary_key).where(*rest).order_by(*table.primary_key).offset(size - 1).limit(1)
            last = (await connection.execute(end)).first()
            page = [*rest, key <= tuple(last)] if last else rest
            rows = list(await connection.execute(query.where(*page)))
        if rows:
            yield rows
        if last is None:
            return
        rest = [key > tuple(last)]


async def scan_in_groups(
    database: Database, column: Column[bytes], *conditions: ColumnElement[bool]
) -> AsyncIterator[tuple[int, Select[*tuple[Any, ...]]]]:
    """Splits the rows that have a value in `column` into groups that fit in memory. Yields each count and query."""
    table, wanted = column.table, (column.is_not(None), *conditions)
    async for rows in scan(database, table, select(func.length(column), *table.primary_key).where(*wanted), PAGE_ROWS):
        keys, size = [], 0
        for row in rows:
            keys.append(row[1:])
            size += row[0]
            if size >= GROUP_BYTES or row is rows[-1]:
                yield len(keys), select(table).where(_has_key_in(table, keys), *wanted)
                keys, size = [], 0


def _has_key_in(table: Table, keys: list[Any]) -> ColumnElement[bool]:
    first, *others = table.primary_key
    by_first = first.in_([key[0] for key in keys])
    return by_first & tuple_(first, *others).in_(keys) if others else by_first
