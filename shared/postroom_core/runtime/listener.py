"""Hears of commits at once, through LISTEN. Callers also poll, so a missed notice only costs time."""

import asyncio
from collections.abc import Callable

from postroom_core.runtime.database import Database, is_read_only
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import AFTER_FAILURE_SECONDS

# Finds a connection that died without a word, and keeps firewalls from dropping an idle one.
PING_SECONDS = 30


async def listen(database: Database, topic: str, heard: Callable[[str], None]) -> None:
    """Call `heard` with each payload until cancelled, and with "" on connecting, as notices may have been missed."""
    while True:
        try:
            await _listen_while_connected(database, topic, heard)
        except Exception as error:
            log.warning("listen_failed", topic=topic, **describe_error(error))
        await asyncio.sleep(AFTER_FAILURE_SECONDS)


async def _listen_while_connected(database: Database, topic: str, heard: Callable[[str], None]) -> None:
    connection = await database.connect_directly()
    try:
        lost = asyncio.get_running_loop().create_future()
        connection.add_termination_listener(lambda _: lost.set_result(None))
        await connection.add_listener(topic, lambda _connection, _pid, _topic, payload: heard(payload))
        heard("")
        while not (await asyncio.wait([lost], timeout=PING_SECONDS))[0]:
            await connection.execute("SELECT 1")
            if is_read_only(connection):
                # Commits may now happen on another server, whose notices never reach this one.
                return
    finally:
        connection.terminate()
