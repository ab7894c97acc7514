"""Lets keys in, for the API and the console's sign-in, and limits how many wrong ones a client may try."""

import math
import time

from starlette.exceptions import HTTPException
from starlette.requests import Request

from postroom.access.callers import Caller
from postroom.access.keys import authenticate, key_digest
from postroom.database import Database

WRONG_KEYS_PER_MINUTE = 20
MAX_CLIENTS = 10_000


class Gate:
    """Clients behind one proxy share an address, so the limit is built not to lock the innocent out.

    It counts different wrong keys, which a producer stuck on a revoked one never reaches, and it does not apply to
    a key that this process has let in before.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._let_in: set[bytes] = set()
        self._wrong: dict[str, set[bytes]] = {}
        self._forget_at = 0.0

    async def admit(self, request: Request, key: str) -> Caller:
        """Raises HTTPException: 401 for a wrong key, 429 after too many."""
        digest = key_digest(key)
        tried = self._tried_by(request.client.host if request.client else "")
        if digest not in self._let_in:
            if len(tried) >= WRONG_KEYS_PER_MINUTE:
                wait = {"Retry-After": str(math.ceil(self._forget_at - time.monotonic()))}
                raise HTTPException(429, "too many wrong keys came from this address; wait a minute", wait)
            # Counted before the answer is known, or a burst would pass while the database is asked.
            tried.add(digest)
        async with self._database.autocommit() as connection:
            caller = await authenticate(connection, key)
        if caller is None:
            self._let_in.discard(digest)
            raise HTTPException(401, "the key is unknown or has been revoked", {"WWW-Authenticate": "Bearer"})
        tried.discard(digest)
        self._let_in.add(digest)
        return caller

    def _tried_by(self, client: str) -> set[bytes]:
        if time.monotonic() >= self._forget_at or len(self._wrong) >= MAX_CLIENTS:
            self._wrong, self._forget_at = {}, time.monotonic() + 60
        return self._wrong.setdefault(client, set())
