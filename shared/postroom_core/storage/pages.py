"""Reads a whole table in pieces, so that no statement runs long and no transaction holds back vacuum."""

from collections.abc import AsyncGenerator
from typing import Any

from sqlalchemy import ColumnElement, Row, Select, Table, select, tuple_

from postroom_core.runtime.database import Database


async def scan(
    database: Database, table: Table, query: Select[*tuple[Any, ...]], size: int
) -> AsyncGenerator[list[Row[Any]], None]:
    """What `query` finds among each `size` rows of the table. No connection is held while the caller has a page."""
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


def key_of(table: Table, row: Row[Any]) -> tuple[Any, ...]:
    return tuple(row._mapping[column] for column in table.primary_key)
