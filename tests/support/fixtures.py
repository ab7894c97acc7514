"""A migrated database and a runtime on it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import aio_pika
import pytest

from postroom.broker.topology import QUEUES, declare_topology
from postroom.keyring import generate_key
from postroom.service.migrate import upgrade_schema
from postroom.service.runtime import Runtime
from tests.support.servers import temporary_database


@pytest.fixture(scope="session")
def _migrated_template(postgres_url):
    with temporary_database(postgres_url) as url, ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, upgrade_schema(url)).result()
        yield url


@pytest.fixture
def database_url(postgres_url, _migrated_template):
    with temporary_database(postgres_url, _migrated_template) as url:
        yield url


@pytest.fixture
def environ(database_url):
    """The test's settings. Change them before the first use of whatever reads them."""
    return {
        "POSTROOM_DATABASE_URL": database_url,
        "POSTROOM_SECRET_KEYS": generate_key(),
        "POSTROOM_PUBLIC_URL": "https://mail.example.com",
        "POSTROOM_METRICS_PORT": "0",
    }


@pytest.fixture
async def runtime(environ):
    async with Runtime(environ) as runtime:
        yield runtime


@pytest.fixture
async def broker(environ, broker_url):
    """A channel on the broker, whose queues are declared and empty. It also names the broker in `environ`."""
    environ["POSTROOM_BROKER_URL"] = broker_url
    await declare_topology(broker_url)
    async with await aio_pika.connect(broker_url) as connection:
        channel = await connection.channel()
        for queue in QUEUES:
            await (await channel.get_queue(queue.name, ensure=False)).purge()
        yield channel
