"""Reads a whole table in pieces, so that no statement runs long and no transaction holds back vacuum."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Any

from sqlalchemy import Column, ColumnElement, Row, Select, Table, func, select, tuple_

from postroom_core.runtime.database import Database
from postroom_core.runtime.keyring import EncryptedColumn, UnsealError
from postroom_core.runtime.pacer import Pacer
from postroom_core.runtime.resources import Runtime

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
    # Another encrypted column of the row may be far larger than this one.
    columns = [one for one in table.c if one is column or not one.name.startswith("sealed")]
    async for rows in scan(database, table, select(func.length(column), *table.primary_key).where(*wanted), PAGE_ROWS):
        keys, size = [], 0
        for row in rows:
            keys.append(row[1:])
            size += row[0]
            if size >= GROUP_BYTES or row is rows[-1]:
                yield len(keys), select(*columns).where(_has_key_in(table, keys), *wanted)
                keys, size = [], 0


async def scan_decrypted(
    runtime: Runtime, encrypted: EncryptedColumn, *conditions: ColumnElement[bool]
) -> AsyncIterator[tuple[Row[Any], bytes]]:
    """Yields each row with its decrypted value, and lets the process's other work go on meanwhile."""
    pacer = Pacer()
    async for _, group in scan_in_groups(runtime.database, encrypted.column, *conditions):
        async with runtime.database.autocommit() as connection:
            rows = await connection.execute(group)
        for row in rows:
            # A value that no key opens reveals nothing.
            with suppress(UnsealError):
                yield row, encrypted.open_row(runtime.keyring, row)
            await pacer.pause()


def _has_key_in(table: Table, keys: list[Any]) -> ColumnElement[bool]:
    first, *others = table.primary_key
    by_first = first.in_([key[0] for key in keys])
    return by_first & tuple_(first, *others).in_(keys) if others else by_first
