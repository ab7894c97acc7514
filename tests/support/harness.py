"""A configured Postroom that sends to an SMTP sink, driven the way its users drive it."""

import asyncio
import json
from pathlib import Path

import aio_pika
import pytest
from sqlalchemy import text

from postroom.commands import COMMANDS_EXCHANGE, EMAIL_SEND
from postroom_cli.operator import local_caller
from postroom_core.admin.apply import apply_configuration
from postroom_core.admin.configuration import ConfigurationFile, load_entries
from postroom_core.config.ownership import Listing, save_listings
from postroom_core.email.intake import EmailHandler
from postroom_core.email.search import get_message
from postroom_core.email.subjects import open_subject
from postroom_core.intake.command import receive
from postroom_core.intake.intake import Intake
from postroom_core.templates.store.file_entries import TemplateSections
from postroom_dispatcher import service as dispatcher
from postroom_enqueue import service as enqueue
from tests.support.smtp_sink import SmtpSink
from tests.support.waiting import until


def mail(**fields):
    return {"to": "pat@example.com", "subject": "Hello", "text": "Hi"} | fields


def encoded(command):
    return command if isinstance(command, bytes) else json.dumps(command).encode()


class Harness:
    def __init__(self, runtime, sink):
        self.runtime = runtime
        self.sink = sink
        self.intake = Intake(runtime, EmailHandler(runtime))

    async def configure(self, **sections):
        """Sets the scene, whoever stored what before, and leaves the entries to no file.

        It replaces each given section as a whole, except that it keeps earlier templates, brands, tables and partials.
        """
        async with self.runtime.database.transaction() as connection:
            stored = await load_entries(connection)
            whole = [name for name in sections if name not in TemplateSections.model_fields]
            await save_listings(
                connection, (Listing("scene", name, key, {}) for name in whole for key in stored.get(name, ()))
            )
        try:
            changes = await self.apply(sections | {"id": "scene"}, overwrite=True)
        finally:
            await self.sql("DELETE FROM configuration_listing WHERE file = 'scene'")
        return [change for change in changes if not change.detail.startswith("is overwritten")]

    async def apply(self, sections, **options):
        """Applies a file as `postroom apply` does. Files without an `id` all count as the same one."""
        file = ConfigurationFile.model_validate(sections)
        return await apply_configuration(self.runtime, local_caller(), file, Path(), **options)

    async def add_tenants(self, *names):
        await self.sql("INSERT INTO tenant (name, settings) SELECT unnest(CAST(:names AS text[])), '{}'", names=names)

    async def submit(self, command, producer="default", **carried):
        """Straight into intake: a result, or a list of them for an array."""
        received = receive(encoded(command), producer, **carried)
        results = await self.intake.submit(received.commands)
        return results if received.is_array else results[0]

    async def message(self, result):
        async with self.runtime.database.autocommit() as connection:
            return await get_message(connection, int(result.message_id), keyring=self.runtime.keyring)

    async def subjects(self):
        """The subject that lists show for each mail, oldest first. None stands for a private one."""
        rows = await self.sql("SELECT * FROM email_message ORDER BY id")
        return [open_subject(self.runtime.keyring, row) for row in rows]

    async def reach(self, result, status):
        async def reached():
            message = await self.message(result)
            return message if message.status == status else None

        return await until(reached)

    async def sql(self, statement, **values):
        async with self.runtime.database.transaction() as connection:
            found = await connection.execute(text(statement), values)
            return found.all() if found.returns_rows else None

    async def count(self, rows):
        return (await self.sql(f"SELECT count(*) FROM {rows}"))[0][0]


async def publish(channel, command, routing_key=EMAIL_SEND, **properties):
    exchange = await channel.get_exchange(COMMANDS_EXCHANGE, ensure=False)
    await exchange.publish(aio_pika.Message(encoded(command), delivery_mode=2, **properties), routing_key)


async def ask(channel, command, routing_key=EMAIL_SEND, **properties):
    """Publishes as any AMQP client would, and gives the reply."""
    queue = await channel.declare_queue(exclusive=True)
    replies = asyncio.Queue()
    await queue.consume(replies.put, no_ack=True)
    await publish(channel, command, routing_key, reply_to=queue.name, correlation_id="c-1", **properties)
    reply = await asyncio.wait_for(replies.get(), 30)
    assert reply.correlation_id == "c-1"
    return json.loads(reply.body)


@pytest.fixture
async def sink():
    async with SmtpSink() as sink:
        yield sink


@pytest.fixture
async def harness(runtime, sink):
    harness = Harness(runtime, sink)
    await harness.configure(providers=[sink.provider()])
    yield harness
    await harness.intake.aclose()


@pytest.fixture
def start_sending(harness, broker, serve, environ):
    """`await start_sending()` runs enqueue and a dispatcher in this process. Retries come at once."""
    environ["POSTROOM_RETRY_SECONDS"] = "0"
    return lambda **variables: asyncio.gather(serve(enqueue.serve, **variables), serve(dispatcher.serve, **variables))
