"""Checks API keys, and slows an address down that keeps presenting wrong ones."""

import time
from collections import Counter

from postroom.access.callers import Caller
from postroom.access.keys import authenticate, key_digest
from postroom.database import Database
from postroom.service.loops import outlast_outage

MAX_FAILURES_PER_MINUTE = 30
# Long enough for the pool to shed connections that a restart of PostgreSQL has left dead.
OUTAGE_PATIENCE_SECONDS = 5.0


class TooManyFailuresError(Exception):
    pass


class Logins:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._failures: Counter[str] = Counter()
        self._counting_since = time.monotonic()
        # Behind a proxy all clients share an address, and one with a wrong key must not lock the others out.
        self._have_worked: set[bytes] = set()

    async def check(self, key: str, peer: str) -> Caller | None:
        if time.monotonic() - self._counting_since >= 60:
            self._failures.clear()
            self._counting_since = time.monotonic()
        digest = key_digest(key)
        if self._failures[peer] >= MAX_FAILURES_PER_MINUTE and digest not in self._have_worked:
            raise TooManyFailuresError
        caller = await outlast_outage(lambda: self._look_up(key), lambda waited: waited > OUTAGE_PATIENCE_SECONDS)
        if caller:
            self._have_worked.add(digest)
        else:
            self._have_worked.discard(digest)
            self._failures[peer] += 1
        return caller

    async def _look_up(self, key: str) -> Caller | None:
        async with self._database.autocommit() as connection:
            return await authenticate(connection, key)
