"""Runs roles in this process until it is told to stop. If any of them dies, the process ends."""

import asyncio
import gc
import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

import aio_pika
from prometheus_client import REGISTRY, Gauge
from sqlalchemy import text

from postroom.broker.topology import CONNECT_SECONDS
from postroom.errors import PostroomError
from postroom.logs import LogSettings, configure_logs, describe, log
from postroom.service.loops import wait_for_event
from postroom.service.runtime import Runtime
from postroom.settings import BrokerSettings, SettingError
from postroom_cli.operator import NOT_MIGRATED, wrong_setting
from postroom_cli.probes import serving_probes
from postroom_schema.upgrade import pending

DATABASE_CHECK_SECONDS = 2
# At Python's 700, one group of commands is walked dozens of times while it is being built.
OBJECTS_BETWEEN_COLLECTIONS = 20_000
# Registered only where it is watched, so that a role without a database does not report it as down.
DATABASE_UP = Gauge("postroom_database_up", "Whether this process reaches PostgreSQL", registry=None)


@dataclass(frozen=True, slots=True)
class Role:
    module: str
    """Holds `async def serve(runtime)`."""
    database: bool = True
    broker: bool = False
    in_all: bool = True


ROLES = {
    "enqueue": Role("postroom_enqueue.service", broker=True),
    "dispatcher": Role("postroom_dispatcher.service", broker=True),
    "webhooks": Role("postroom_webhooks.service"),
    "inbox-processor": Role("postroom_inbox_processor.service", broker=True),
    "api": Role("postroom_api.service"),
    "smtp": Role("postroom_enqueue.submission.service", in_all=False),
    "forwarder": Role("postroom_enqueue.forwarder.service", database=False, broker=True, in_all=False),
}


def choose_roles(names: Sequence[str]) -> list[str]:
    wanted = {name.lower().replace("_", "-") for name in names}
    if unknown := wanted - {*ROLES, "all"}:
        raise PostroomError(f"there is no role {min(unknown)}; choose from all, {', '.join(ROLES)}")
    return [name for name, role in ROLES.items() if name in wanted or (role.in_all and "all" in wanted)]


async def run_roles(names: Sequence[str]) -> int:
    """The process's exit status."""
    async with Runtime() as runtime:
        configure_logs(runtime.settings(LogSettings).log_level)
        _stop_on_signals(runtime)
        roles = [ROLES[name] for name in names]
        services = [import_module(role.module).serve for role in roles]
        # What the imports made stays for good, so the garbage collector need never look at it again.
        gc.freeze()
        gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
        try:
            async with asyncio.TaskGroup() as tasks:
                serving = [tasks.create_task(serve(runtime)) for serve in services]
                if any(role.database for role in roles):
                    tasks.create_task(_watch_database(runtime))
                if any(role.broker for role in roles):
                    tasks.create_task(_check_broker_login(runtime))
                # Each role has now read its settings, so a wrong one is the only line that is printed.
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                with serving_probes(runtime):
                    log.info("started", roles=names)
                    await asyncio.wait(serving, return_when=asyncio.FIRST_COMPLETED)
                    runtime.stopping.set()
                    await asyncio.wait(serving)
        except ExceptionGroup as failures:
            cause: BaseException = failures
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if isinstance(cause, PostroomError):
                raise cause from None
            log.error("crashed", **describe(cause))
            return 1
    log.info("stopped")
    return 0


def _stop_on_signals(runtime: Runtime) -> None:
    def stop(number: signal.Signals) -> None:
        # A terminal and a parent may both pass SIGTERM on, so only a second Ctrl-C cuts the drain short.
        if runtime.stopping.is_set() and number is signal.SIGINT:
            os._exit(128 + number)
        log.info("draining")
        runtime.stopping.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop, number)


async def _watch_database(runtime: Runtime) -> None:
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


async def _check_broker_login(runtime: Runtime) -> None:
    url = runtime.settings(BrokerSettings).broker_url
    (answer,) = await asyncio.gather(aio_pika.connect(url, timeout=CONNECT_SECONDS), return_exceptions=True)
    if not isinstance(answer, BaseException):
        await asyncio.gather(answer.close(), return_exceptions=True)
    elif problem := wrong_setting(answer):
        raise SettingError(problem)
