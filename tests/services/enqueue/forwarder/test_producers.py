"""`add_to_outbox` takes part in the caller's transaction, whatever the caller connects with."""

import asyncio
import json
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import asyncpg
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from postroom import Email, add_to_outbox, add_to_outbox_async
from postroom.notifications import Notification
from postroom_enqueue.forwarder.table import definition

KEPT = Email(to="pat@example.com", subject="100% :sure $1", text="Grüße", idempotency_key="kept")
UNDONE = Email(to="pat@example.com", subject="Rolled back", text="x")


def engine_url(outbox, driver):
    return outbox.url.replace("postgresql://", f"postgresql+{driver}://")


async def assert_only_kept(outbox):
    (row,) = await outbox.rows()
    assert (Email.model_validate_json(row["command"]), row["routing_key"]) == (KEPT, "email.send")


@pytest.mark.parametrize("kind", ["session", "scoped session", "connection", "psycopg"])
async def test_blocking_connections(outbox, kind):
    engine = create_engine(engine_url(outbox, "psycopg"))
    connect = {
        "session": lambda: Session(engine),
        "scoped session": lambda: scoped_session(sessionmaker(engine)),
        "connection": engine.connect,
        "psycopg": lambda: psycopg.connect(outbox.url),
    }
    with closing(connect[kind]()) as connection:
        add_to_outbox(connection, UNDONE)
        connection.rollback()
        assert add_to_outbox(connection, KEPT) == "kept"
        assert await outbox.rows() == []
        connection.commit()
        with pytest.raises(TypeError, match="not asynchronous"):
            await add_to_outbox_async(connection, UNDONE)
    engine.dispose()
    await assert_only_kept(outbox)


@pytest.mark.parametrize("kind", ["session", "connection", "psycopg"])
async def test_asynchronous_connections(outbox, kind):
    engine = create_async_engine(engine_url(outbox, "asyncpg"))
    if kind == "psycopg":
        opened = await psycopg.AsyncConnection.connect(outbox.url)
    else:
        opened = AsyncSession(engine) if kind == "session" else engine.connect()
    async with opened as connection:
        await add_to_outbox_async(connection, UNDONE)
        await connection.rollback()
        assert await add_to_outbox_async(connection, KEPT) == "kept"
        assert await outbox.rows() == []
        await connection.commit()
        with pytest.raises(TypeError, match="add_to_outbox_async"):
            add_to_outbox(connection, UNDONE)
    with pytest.raises(TypeError, match="not an engine or a pool"):
        await add_to_outbox_async(engine, UNDONE)
    await engine.dispose()
    await assert_only_kept(outbox)


async def test_asyncpg(outbox):
    async with asyncpg.create_pool(outbox.url, min_size=1) as pool, pool.acquire() as connection:
        with pytest.raises(ZeroDivisionError):
            async with connection.transaction():
                await add_to_outbox_async(connection, UNDONE)
                raise ZeroDivisionError
        async with connection.transaction():
            await add_to_outbox_async(connection, KEPT)
        with pytest.raises(TypeError, match="not an engine or a pool"):
            await add_to_outbox_async(pool, UNDONE)
    await assert_only_kept(outbox)


async def test_django_with_the_table_from_a_migration(outbox):
    given = conninfo_to_dict(outbox.url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname"), "OPTIONS": given}
    # In a process of its own, since Django's settings are global.
    program = f"""
import contextlib, django.conf
from django.db import connection, migrations, transaction
from postroom import Email, add_to_outbox
django.conf.settings.configure(DATABASES={{"default": {database!r}}})
with connection.schema_editor() as editor:
    migrations.RunSQL({definition()!r}).database_forwards("shop", editor, None, None)
with contextlib.suppress(ZeroDivisionError), transaction.atomic():
    add_to_outbox(connection, Email(**{UNDONE.model_dump(exclude_defaults=True)!r}))
    1 / 0
with transaction.atomic():
    add_to_outbox(connection, Email(**{KEPT.model_dump(exclude_defaults=True)!r}))
"""
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program], check=True)
    await assert_only_kept(outbox)


async def test_lanes_notifications_keys_and_decimals(outbox):
    key = await add_to_outbox_async(outbox.connection, Email(variables={"total": Decimal("19.90")}), bulk=True)
    await add_to_outbox_async(outbox.connection, Notification(topic="a.b", recipients=["role:ops"], title="Hi"))
    bulk, notification = await outbox.rows()
    assert (bulk["routing_key"], notification["routing_key"]) == ("email.send.bulk", "notification.send")
    assert json.loads(bulk["command"], parse_float=str) == {"variables": {"total": "19.90"}, "idempotency_key": key}


def test_importing_it_loads_no_driver():
    program = "import sys, postroom; print(*{'sqlalchemy', 'asyncpg', 'psycopg', 'django'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""
