"""The state that the steps of one erasure share, and their ways of searching and rewriting encrypted columns."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Row, Table, and_, update

from postroom.addresses import address_key
from postroom_core.admin.erasure.mentions import Blanker, Mentions
from postroom_core.runtime.keyring import EncryptedColumn, UnsealError
from postroom_core.runtime.loops import transact_with_retry
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.scans import scan_in_groups
from postroom_schema.tables.email import email_provider
from postroom_schema.tables.templates import brand

_BATCH_SIZE = 100


def same_row(table: Table, row: Row[*tuple[Any, ...]]) -> ColumnElement[bool]:
    return and_(*(column == row._mapping[column] for column in table.primary_key))


class Erasure:
    def __init__(self, runtime: Runtime, actor: str, configured_in: Mapping[str, Sequence[str]]) -> None:
        """`configured_in` maps each address to the configuration tables that hold it."""
        self.runtime, self.database, self.keyring, self.actor = runtime, runtime.database, runtime.keyring, actor
        self.addresses = list(configured_in)
        self.keys = set(map(address_key, self.addresses))
        self.blanker = Blanker(self.keyring, self.addresses)
        # A provider's address is in every mail and report, and a brand's is in every mail. Deleting whatever names
        # such an address would delete everything, so it is blanked instead. A provider's also stays as the sender.
        self.senders = [address for address in self.addresses if email_provider.name in configured_in[address]]
        self.personal = [address for address in self.addresses if address not in self.senders]
        self.personal_mentions = Mentions(self.personal)
        self.in_all_mail = [one for one in self.addresses if one in self.senders or brand.name in configured_in[one]]
        self.payload_ids: list[int] = []
        self.counts: Counter[str] = Counter()
        self.still_to_send: set[int] = set()
        self.unfinished: list[str] = []

    def report_unfinished(self, kind: str, ids: Iterable[int]) -> None:
        self.unfinished += [name for id in sorted(ids) if (name := f"{kind} {id}") not in self.unfinished]

    async def in_batches(self, work: Callable[..., Awaitable[None]], ids: Sequence[int]) -> None:
        """Calls `work(connection, ids=...)` with each batch of the ids, in a transaction of its own."""
        for start in range(0, len(ids), _BATCH_SIZE):
            await transact_with_retry(self.database, partial(work, ids=ids[start : start + _BATCH_SIZE]))

    async def decrypted(self, encrypted: EncryptedColumn) -> AsyncIterator[tuple[Row[Any], bytes]]:
        async for _, group in scan_in_groups(self.database, encrypted.column):
            async with self.database.autocommit() as connection:
                rows = await connection.execute(group)
            for row in rows:
                # A value that no key opens reveals nothing.
                with suppress(UnsealError):
                    yield row, encrypted.open_row(self.keyring, row)

    async def rewrite(
        self, encrypted: EncryptedColumn, edit: Callable[[bytes], bytes], skip: Collection[int] = ()
    ) -> list[int]:
        """Replaces each value with the result of `edit`. Returns the ids of the rows that changed."""
        column, table, changed = encrypted.column, encrypted.column.table, []
        async for row, plain in self.decrypted(encrypted):
            id = row._mapping[table.primary_key.columns[0]]
            if id in skip or (edited := edit(plain)) == plain:
                continue
            sealed = encrypted.seal(self.keyring, edited, **row._asdict())
            # Services never edit these values, but one may have set this one to NULL since it was read.
            change = update(table).where(same_row(table, row), column.is_not(None)).values({column: sealed})
            async with self.database.autocommit() as connection:
                await connection.execute(change)
            changed.append(id)
        return changed
