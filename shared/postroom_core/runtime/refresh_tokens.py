"""Keeps the newest OAuth refresh token, encrypted. Microsoft's tokens last 90 days, and each use returns a new one.

Microsoft does not revoke a token when it is used, so dispatchers renew without a lock and the last one to write wins.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from postroom_core.runtime.database import Database
from postroom_core.runtime.keyring import HEADER_BYTES, EncryptedColumn, KeyRing
from postroom_core.runtime.logs import describe_error, log
from postroom_schema.tables.configuration import oauth_refresh_token as stored

REFRESH_TOKENS = EncryptedColumn(stored.c.sealed_token, "oauth_refresh_token", bound_to=["origin"])
RENEW_AFTER = timedelta(days=1)
# Dispatchers that can read a token renew it daily, so an older token has a key that none of them holds.
_ABANDONED_AFTER = timedelta(days=7)
# This is short, because a send is waiting for the token.
WAIT_SECONDS = 3.0


def token_origin(configured_token: str, token_url: str | None) -> bytes:
    """This hash is stored, so it must not change. It covers the URL, so a token goes only to its own issuer."""
    return hashlib.sha256(f"{token_url or ''}\0{configured_token}".encode()).digest()


@asynccontextmanager
async def _best_effort(event: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            yield
    except Exception as error:
        log.warning(event, **describe_error(error))


class RefreshTokens:
    """`read` and `save` never raise, because a process can use its current token while the database is down."""

    def __init__(self, database: Callable[[], Database], keyring: Callable[[], KeyRing]) -> None:
        self._database, self._keyring = database, keyring

    async def read(self, origin: bytes) -> str | None:
        async with _best_effort("refresh_token_not_read"), self._database().autocommit() as connection:
            if sealed := await connection.scalar(select(stored.c.sealed_token).filter_by(origin=origin)):
                return REFRESH_TOKENS.open(self._keyring(), sealed, origin=origin).decode()
        return None

    async def save(self, origin: bytes, token: str) -> None:
        async with _best_effort("refresh_token_not_saved"):
            keyring = self._keyring()
            sealed = REFRESH_TOKENS.seal(keyring, token.encode(), origin=origin)
            # A command that is run with the wrong keys must not replace a token that the dispatchers can read.
            readable = func.substr(stored.c.sealed_token, 1, HEADER_BYTES).in_(keyring.headers)
            upsert = (
                insert(stored)
                .values(origin=origin, sealed_token=sealed)
                .on_conflict_do_update(
                    index_elements=[stored.c.origin],
                    set_={"sealed_token": sealed, "renewed_at": func.now()},
                    where=readable | (stored.c.renewed_at < func.now() - _ABANDONED_AFTER),
                )
            )
            async with self._database().autocommit() as connection:
                await connection.execute(upsert)

    async def is_fresh(self, origin: bytes) -> bool:
        fresh = select(stored).filter_by(origin=origin).where(stored.c.renewed_at > func.now() - RENEW_AFTER)
        async with self._database().autocommit() as connection:
            return bool(await connection.scalar(select(fresh.exists())))
