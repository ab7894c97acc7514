"""Authenticates keys for HTTP and SMTP, and limits how many wrong ones a client may try."""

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
    """Clients behind one proxy share an address, so one client's wrong keys must not lock the others out.

    The limit counts different wrong keys, so a producer that keeps trying one revoked key never reaches it. It does
    not apply to a key that this process has accepted before.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._accepted: set[bytes] = set()
        self._wrong: dict[str, set[bytes]] = {}
        self._forget_at = 0.0

    async def admit(self, key: str, client: str) -> Caller | None:
        """Returns None for a key that is unknown or revoked, and raises `KeyExpiredError` for one that has expired.

        `client` is the network address that sent it.
        """
        digest = key_digest(key)
        tried = self._tried_by(client)
        if digest not in self._accepted:
            if len(tried) >= WRONG_KEYS_PER_MINUTE:
                raise TooManyWrongKeysError(math.ceil(self._forget_at - time.monotonic()))
            # The key counts as wrong until the database answers. Otherwise a burst of tries would pass the limit.
            tried.add(digest)
        async with self._database.autocommit() as connection:
            caller = await authenticate(connection, key)
        if caller is None:
            self._accepted.discard(digest)
            return None
        tried.discard(digest)
        self._accepted.add(digest)
        return caller

    def _tried_by(self, client: str) -> set[bytes]:
        if time.monotonic() >= self._forget_at or len(self._wrong) >= MAX_CLIENTS:
            self._wrong, self._forget_at = {}, time.monotonic() + 60
        return self._wrong.setdefault(client, set())
