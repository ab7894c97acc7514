"""Lets keys in, over HTTP and SMTP, and limits how many wrong ones a client may try."""

import math
import time

from postroom_core.access.callers import Caller
from postroom_core.access.keys import authenticate, key_digest
from postroom_core.runtime.database import Database

WRONG_KEYS_PER_MINUTE = 20
MAX_CLIENTS = 10_000


class TooManyWrongKeysError(Exception):
    def __init__(self, wait_seconds: int) -> None:
        self.wait_seconds = wait_seconds


class KeyAuthenticator:
    """Clients behind one proxy share an address, so the limit is built not to lock the innocent out.

    It counts different wrong keys, which a producer stuck on a revoked one never reaches, and it does not apply to
    a key that this process has let in before.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._let_in: set[bytes] = set()
        self._wrong: dict[str, set[bytes]] = {}
        self._forget_at = 0.0

    async def admit(self, key: str, client: str) -> Caller | None:
        """None for a key that is unknown or revoked. `client` is its network address."""
        digest = key_digest(key)
        tried = self._tried_by(client)
        if digest not in self._let_in:
            if len(tried) >= WRONG_KEYS_PER_MINUTE:
                raise TooManyWrongKeysError(math.ceil(self._forget_at - time.monotonic()))
            # Counted before the answer is known, or a burst would pass while the database is asked.
            tried.add(digest)
        async with self._database.autocommit() as connection:
            caller = await authenticate(connection, key)
        if caller is None:
            self._let_in.discard(digest)
            return None
        tried.discard(digest)
        self._let_in.add(digest)
        return caller

    def _tried_by(self, client: str) -> set[bytes]:
        if time.monotonic() >= self._forget_at or len(self._wrong) >= MAX_CLIENTS:
            self._wrong, self._forget_at = {}, time.monotonic() + 60
        return self._wrong.setdefault(client, set())
