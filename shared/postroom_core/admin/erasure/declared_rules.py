"""Carries out the erasure rules that any table can declare. None of them needs code for a new table."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import ARRAY, Column, ColumnElement, Row, Table, Text, any_, cast, func, literal, select, text
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.schema import sort_tables

from postroom.addresses import address_key, mask_address
from postroom_core.access.audit import audit
from postroom_core.admin.erasure.mentions import ERASED_ADDRESS, CommandBlanker, Mentions, spellings
from postroom_core.admin.erasure.state import Erasure, same_row
from postroom_core.notifications.directory import users_with_address
from postroom_core.notifications.resolvers import USER
from postroom_core.runtime.database import Database
from postroom_core.runtime.loops import transact_with_retry
from postroom_core.storage.rules import Blanked, BlankedInside, DeletedByAddress, DeletedByUser, Reported
from postroom_core.storage.scans import scan
from postroom_core.storage.tables import declared
from postroom_core.suppressions.blocklist import Blocklist
from postroom_schema.tables.delivery import delivery
from postroom_schema.tables.email import email_message
from postroom_schema.tables.users import notification_user

_PAGE_ROWS = 5000

_USERS_BY_ID = text("SELECT user_id FROM notification_user WHERE lower(user_id) = ANY (:spellings)")
_LOCK_USERS = text("SELECT FROM notification_user WHERE user_id = ANY (:ids) ORDER BY user_id FOR UPDATE")
_REMOVE_FROM_FAN_OUTS = text("""
    UPDATE notification SET remaining = ARRAY(SELECT one FROM unnest(remaining) AS one WHERE one <> ALL (:recipients))
    WHERE topic = ANY (ARRAY(SELECT name FROM notification_topic)) AND fanned_out_at IS NULL
      AND remaining && :recipients
""")
_IS_UNFINISHED = text("SELECT finished_at IS NULL FROM delivery WHERE id = :id")


def _may_hold_an_address(*columns: ColumnElement[Any]) -> ColumnElement[bool]:
    joined = func.concat(*(cast(column, Text) for column in columns))
    return (func.strpos(joined, "@") > 0) | (func.strpos(joined, "%40") > 0)


async def find_in_configuration(database: Database, addresses: Sequence[str]) -> dict[str, list[str]]:
    """Maps each address to the tables that hold it, among those that are declared `Reported`."""
    found: dict[str, list[str]] = {address: [] for address in addresses}
    for table, _ in declared(Reported):
        async with database.autocommit() as connection:
            rows = [list(row) for row in await connection.execute(select(table).where(_may_hold_an_address(*table.c)))]
        for address, tables in found.items():
            if Mentions([address]).blanked(rows) != rows:
                tables.append(table.name)
    return found


async def find_user_ids(connection: AsyncConnection, address: str) -> list[str]:
    # Many systems use the address as the user id.
    named = await connection.scalars(_USERS_BY_ID, {"spellings": list(spellings(address))})
    return sorted({*named, *await users_with_address(connection, address)})


async def erase_users(connection: AsyncConnection, user_ids: Sequence[str]) -> int:
    """Deletes the users with their roles, preferences, devices, inbox, digests and history, and counts them."""
    count = (await connection.execute(_LOCK_USERS, {"ids": user_ids})).rowcount
    rules = dict(declared(DeletedByUser))
    # A table that refers to another comes before it.
    for table in reversed(sort_tables(rules)):
        theirs = table.c[rules[table].column] == any_(literal(user_ids, ARRAY(Text)))
        if (id := table.primary_key.columns[0]).references(delivery.c.id):
            ids = func.array(select(id).where(theirs).scalar_subquery())
            await connection.execute(delivery.delete().where(delivery.c.id == any_(ids)))
        else:
            await connection.execute(table.delete().where(theirs))
    await connection.execute(_REMOVE_FROM_FAN_OUTS, {"recipients": [f"{USER}:{id}" for id in user_ids]})
    return count


async def erase_by_address(erasure: Erasure) -> None:
    """Deletes the users and rows that an index finds by address, hashes the suppressions, and audits the erasure."""

    async def erase_one(address: str, connection: AsyncConnection) -> Counter[str]:
        key = address_key(address)
        counts = Counter(users=await erase_users(connection, await find_user_ids(connection, address)))
        for table, rule in declared(DeletedByAddress):
            column = table.c[rule.column]
            theirs = column.contains([key]) if isinstance(column.type, ARRAY) else column == key
            counts[rule.counted_as or table.name] += (await connection.execute(table.delete().where(theirs))).rowcount
        counts["suppressions_kept"] = await Blocklist(erasure.runtime).erase(connection, address)
        await audit(connection, erasure.actor, "person.erase", mask_address(address), counts)
        return counts

    for address in erasure.addresses:
        erasure.counts += await transact_with_retry(erasure.database, partial(erase_one, address))


async def blank_encrypted_columns(erasure: Erasure) -> None:
    blanker = CommandBlanker(erasure.runtime.keyring, erasure.addresses)
    for table, rule in declared(BlankedInside):
        erasure.counts[rule.counted_as or table.name] += len(
            await erasure.rewrite(rule.encrypted, blanker.blanked_json)
        )


async def blank_columns(erasure: Erasure) -> None:
    for table, rule in declared(Blanked):
        await _TableBlanker(erasure, table, rule).run()


class _TableBlanker:
    def __init__(self, erasure: Erasure, table: Table, rule: Blanked) -> None:
        self._erasure, self._table, self._rule = erasure, table, rule
        self._columns = [table.c[name] for name in (*rule.columns, *rule.keys, *rule.once_finished)]
        self._in_words, self._in_keys = Mentions(erasure.addresses), Mentions(erasure.addresses, in_keys=True)
        self._personal = Mentions(erasure.personal)

    async def run(self) -> None:
        database, table = self._erasure.database, self._table
        candidates = select(*table.primary_key, *self._columns).where(_may_hold_an_address(*self._columns))
        async for rows in scan(database, table, candidates, _PAGE_ROWS):
            for row in filter(self._changes, rows):
                async with database.transaction() as connection:
                    await self._blank_row(connection, same_row(table, row))

    async def _blank_row(self, connection: AsyncConnection, same: ColumnElement[bool]) -> None:
        # The row is read again under a lock, because a fan-out may have changed it since the scan.
        row = (await connection.execute(select(self._table).where(same).with_for_update(key_share=True))).first()
        if row is None:
            return
        changes = self._changes(row)
        safe = {name: new for name, new in changes.items() if name not in self._rule.once_finished}
        if safe != changes and await connection.scalar(_IS_UNFINISHED, {"id": row.id}):
            self._erasure.report_unfinished("message" if self._table is email_message else self._table.name, [row.id])
            changes = safe
        if changes:
            await connection.execute(self._table.update().where(same).values(changes))
            self._erasure.counts["labels"] += 1

    def _changes(self, row: Row[*tuple[Any, ...]]) -> dict[str, Any]:
        old = row._mapping
        return {one.name: new for one in self._columns if (new := self._blanked(one, old[one])) != old[one]}

    def _blanked(self, column: Column[Any], value: Any) -> Any:
        # Two columns must hold only real addresses, so `[erased]` cannot stand in them.
        if column is email_message.c.sender:
            return ERASED_ADDRESS if self._personal.is_whole(value) else value
        if column is notification_user.c.addresses:
            return {channel: address for channel, address in value.items() if not self._in_words.found_in(address)}
        return (self._in_keys if column.name in self._rule.keys else self._in_words).blanked(value)
