"""Loops and retries that survive the outage of a server."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.database import Database, is_outage
from postroom_core.runtime.logs import describe_error, log

T = TypeVar("T")

AFTER_FAILURE_SECONDS = 1.0
# This is long enough to repeat a transaction that lost a deadlock to a service.
TRANSACTION_RETRY_SECONDS = 10


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def repeat(name: str, run_once: Callable[[], Awaitable[object]], seconds: float, stopping: asyncio.Event) -> None:
    """Calls `run_once` every `seconds` until `stopping` is set. A true result means that it should run again now."""
    while not stopping.is_set():
        try:
            if await run_once():
                continue
        except Exception as error:
            log.warning("loop_failed", loop=name, **describe_error(error))
        await wait_for_event(stopping, seconds)


async def retry_while_database_down(work: Callable[[], Awaitable[T]], give_up: Callable[[float], bool]) -> T:
    """Repeats `work` during a database outage, until `give_up(seconds_waited)` is true."""
    started, pause = time.monotonic(), 0.05
    while True:
        try:
            return await work()
        except Exception as error:
            if not is_outage(error) or give_up(time.monotonic() - started):
                raise
        await asyncio.sleep(pause)
        pause = min(pause * 2, AFTER_FAILURE_SECONDS)


async def transact_with_retry(database: Database, work: Callable[[AsyncConnection], Awaitable[T]]) -> T:
    """Runs one transaction of an operator's long job, and repeats it after a deadlock or a short outage."""

    async def attempt() -> T:
        async with database.transaction() as connection:
            return await work(connection)

    return await retry_while_database_down(attempt, give_up=lambda waited: waited > TRANSACTION_RETRY_SECONDS)
