import json

import asyncpg
import pytest

from postroom_enqueue.forwarder import forwarder as forwarding
from postroom_enqueue.forwarder import service
from postroom_enqueue.forwarder.table import definition
from tests.support.waiting import until


class Outbox:
    """A producer's database."""

    def __init__(self, url, connection):
        self.url = url
        self.connection = connection

    async def add(self, *commands, routing_key="email.send"):
        texts = [one if isinstance(one, str) else json.dumps(one) for one in commands]
        insert = "INSERT INTO postroom_outbox (command, routing_key) SELECT unnest($1::text[]), $2"
        await self.connection.execute(insert, texts, routing_key)

    async def waiting(self):
        return await self.connection.fetchval("SELECT count(*) FROM postroom_outbox WHERE refused_at IS NULL")

    async def rows(self):
        return await self.connection.fetch("SELECT * FROM postroom_outbox ORDER BY id")

    async def answered(self, timeout=30):
        """The rows that are left once none waits."""

        async def none_waits():
            return not await self.waiting()

        await until(none_waits, timeout)
        return await self.rows()


@pytest.fixture
async def outbox(empty_database_url):
    connection = await asyncpg.connect(empty_database_url)
    await connection.execute(definition())
    yield Outbox(empty_database_url, connection)
    await connection.close()


@pytest.fixture
def start_forwarder(monkeypatch, outbox, broker, serve):
    monkeypatch.setattr(forwarding, "FIRST_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(service, "DRAIN_SECONDS", 0.1)
    without = {"POSTROOM_DATABASE_URL": "", "POSTROOM_SECRET_KEYS": ""}
    return lambda: serve(service.serve, POSTROOM_OUTBOX_DATABASE_URL=outbox.url, **without)
