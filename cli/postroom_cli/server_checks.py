"""Watches the servers that a process's roles need."""

import asyncio

import aio_pika
from prometheus_client import REGISTRY, Gauge
from sqlalchemy import text

from postroom.broker.topology import CONNECT_SECONDS
from postroom.logs import describe, log
from postroom.service.loops import wait_for_event
from postroom.service.runtime import Runtime
from postroom.settings import BrokerSettings, SettingError
from postroom_cli.operator import NOT_MIGRATED, wrong_setting
from postroom_schema.upgrade import pending

DATABASE_CHECK_SECONDS = 2
# Registered only where it is watched, so that a role without a database does not report it as down.
DATABASE_UP = Gauge("postroom_database_up", "Whether this process reaches PostgreSQL", registry=None)


async def watch_database(runtime: Runtime) -> None:
    """A server that is away is waited for. One that turns us down from the start ends the process."""
    database, reachable, ever_reached = runtime.database, False, False
    runtime.readiness["database"] = lambda: reachable
    DATABASE_UP.set_function(lambda: reachable)
    REGISTRY.register(DATABASE_UP)
    while not runtime.stopping.is_set():
        try:
            async with database.autocommit() as connection:
                missing = [] if ever_reached else await connection.run_sync(pending)
                if missing:
                    raise SettingError(NOT_MIGRATED)
                await connection.execute(text("SELECT 1"))
            reachable = ever_reached = True
        except SettingError:
            raise
        except Exception as error:
            if not ever_reached and (problem := wrong_setting(error)):
                raise SettingError(problem) from None
            reachable = False
            log.warning("database_unavailable", setting="POSTROOM_DATABASE_URL", **describe(error))
        await wait_for_event(runtime.stopping, DATABASE_CHECK_SECONDS if reachable else 0.5)


async def check_broker_login(runtime: Runtime) -> None:
    url = runtime.settings(BrokerSettings).broker_url
    (answer,) = await asyncio.gather(aio_pika.connect(url, timeout=CONNECT_SECONDS), return_exceptions=True)
    if not isinstance(answer, BaseException):
        await asyncio.gather(answer.close(), return_exceptions=True)
    elif problem := wrong_setting(answer):
        raise SettingError(problem)
