"""Learns of commits at once through PostgreSQL's LISTEN. Callers also poll, so a missed notice only costs time."""

import asyncio
from collections.abc import Callable

from postroom_core.runtime.database import Database, is_read_only
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import AFTER_FAILURE_SECONDS

# A ping detects a connection that died silently, and keeps firewalls from dropping an idle one.
PING_SECONDS = 30


async def listen(database: Database, topic: str, on_notice: Callable[[str], None]) -> None:
    """Calls `on_notice` with each payload, and with "" after connecting, because notices may have been missed."""
    while True:
        try:
            await _listen_while_connected(database, topic, on_notice)
        except Exception as error:
            log.warning("listen_failed", topic=topic, **describe_error(error))
        await asyncio.sleep(AFTER_FAILURE_SECONDS)


async def _listen_while_connected(database: Database, topic: str, on_notice: Callable[[str], None]) -> None:
    connection = await database.connect_directly()
    try:
        lost = asyncio.get_running_loop().create_future()
        connection.add_termination_listener(lambda _: lost.set_result(None))
        await connection.add_listener(topic, lambda _connection, _pid, _topic, payload: on_notice(payload))
        on_notice("")
        while not (await asyncio.wait([lost], timeout=PING_SECONDS))[0]:
            await connection.execute("SELECT 1")
            if is_read_only(connection):
                # Commits may now happen on another server, whose notices never reach this one.
                return
    finally:
        connection.terminate()
