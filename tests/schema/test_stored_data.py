"""What a released version stored opens after the migrations."""

import base64
from pathlib import Path

import psycopg
import pytest
from alembic import command
from alembic.config import Config

from postroom.database import Database
from postroom.delivery.priority import Priority
from postroom.delivery.traits import short_hash
from postroom.operations import messages
from postroom.service.migrate import upgrade_schema
from postroom_cli.caller import local_caller
from postroom_schema import upgrade
from tests.notifications.conftest import desk
from tests.support.office import mail

__all__ = ["desk"]

STORED = (Path(__file__).parent / "stored_at_0007.sql").read_text()


def migrate_to_0007(connection):
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(upgrade._MIGRATIONS))
    command.upgrade(config, "0007")


@pytest.fixture
async def database_url(empty_database_url):
    database = Database(empty_database_url)
    async with database.transaction() as connection:
        await connection.run_sync(migrate_to_0007)
    await database.close()
    with psycopg.connect(empty_database_url) as connection:
        connection.execute("DELETE FROM configuration_revision")
        connection.execute(STORED)
    await upgrade_schema(empty_database_url)
    return empty_database_url


@pytest.fixture
def environ(environ):
    return environ | {"POSTROOM_SECRET_KEYS": base64.b64encode(bytes(32)).decode()}


async def test_waiting_deliveries_get_their_place_and_are_sent(desk, office, sink):
    assert await office.sql("SELECT id, queued_by, priority FROM delivery WHERE state <> 'SENT' ORDER BY id") == [
        (2, "shop", Priority.URGENT),
        (3, "shop", Priority.BULK),
        (4, "billing", Priority.URGENT),
        (5, "auth", Priority.SECURITY),
        (7, "app", Priority.URGENT),
        (8, "app", Priority.URGENT),
    ]
    traits = tuple(map(short_hash, ("hello@example.com", "example.org", "lee@example.org")))
    assert await office.sql("SELECT sender_hash, domain_hash, recipient_hash FROM delivery WHERE id = 4") == [traits]

    await messages.replay_dead_letters(office.runtime, local_caller(), [2])
    # The provider was stored as unhealthy, so the first round is its probe.
    for _ in range(2):
        await desk.dispatch()
    received = {one.message["Subject"]: one.message for one in sink.received}
    assert (next(iter(received)), set(received)) == ("Reset", {"Reset", "Receipt", "Dead letter", "Bulk"})
    assert [part.get_content() for part in received["Bulk"].iter_attachments()] == ["attached"]
    assert {item["title"] for item in await desk.inbox()} == {"Hello", "Later"}
    assert (await office.submit(mail(subject="Sent", idempotency_key="sent"), "shop")).message_id == "1"
