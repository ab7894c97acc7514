import asyncio

import pytest
from sqlalchemy import select

from postroom_core.inbound.mailbox_states import read_mailbox_states
from postroom_core.storage.tables import RECEIVED_MAIL
from postroom_inbound.imap.service import Poller
from postroom_schema.tables.inbound import inbound_content


class Polling:
    """Runs the role's polls one round at a time."""

    def __init__(self, harness):
        self.harness, self.runtime = harness, harness.runtime
        self.poller = Poller(self.runtime)

    async def start(self):
        await self.harness.sql("UPDATE imap_poll SET due_at = now()")
        await self.poller.start_due_polls()

    async def poll(self, *entries):
        """Applies the entries, if any, and polls every mailbox once. Returns the state of the one called `box`."""
        if entries:
            await self.harness.configure(inbound=entries)
        await self.start()
        await asyncio.gather(*self.poller._polls)
        return (await self.states()).get("box")

    async def states(self):
        async with self.runtime.database.autocommit() as connection:
            return await read_mailbox_states(connection)

    async def stored(self):
        async with self.runtime.database.autocommit() as connection:
            rows = await connection.execute(select(inbound_content).order_by("id"))
        return [RECEIVED_MAIL.open_row(self.runtime.keyring, row) for row in rows]


@pytest.fixture
async def polling(harness):
    yield (polling := Polling(harness))
    await polling.poller.close()
