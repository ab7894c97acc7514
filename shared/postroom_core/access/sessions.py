"""Console sessions and sign-in links. They are stored, so they work on every replica and end with their key."""

import hashlib
import secrets
from datetime import timedelta
from typing import Annotated

from pydantic import Field
from sqlalchemy import Delete, Executable, delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller
from postroom_core.access.keys import caller_of_key
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import Settings
from postroom_schema.tables.access import console_token

LINK_LIFETIME = timedelta(hours=12)

_token = console_token.c


class ConsoleSettings(Settings, frozen=True):
    console_session_hours: Annotated[float, Field(gt=0, le=30 * 24)] = 12


def new_token() -> str:
    return secrets.token_urlsafe(32)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


async def _issue(connection: AsyncConnection, kind: str, key_id: int | None, lifetime: timedelta) -> str:
    token = new_token()
    await connection.execute(delete(console_token).where(_token.expires_at < func.now()))
    await connection.execute(
        insert(console_token).values(sha256=_digest(token), kind=kind, key_id=key_id, expires_at=func.now() + lifetime)
    )
    return token


def _delete(token: str, kind: str) -> Delete:
    return delete(console_token).filter_by(sha256=_digest(token), kind=kind)


async def start_session(runtime: Runtime, caller: Caller, previous_token: str) -> str:
    """Ends the browser's previous session, if it had one, and returns the token of the new one."""
    lifetime = timedelta(hours=runtime.settings(ConsoleSettings).console_session_hours)
    async with runtime.database.transaction() as connection:
        await connection.execute(_delete(previous_token, "session"))
        await audit(connection, caller.actor, "console.sign_in", caller.key_id)
        return await _issue(connection, "session", caller.key_id, lifetime)


async def caller_of_session(runtime: Runtime, token: str) -> Caller | None:
    live = select(_token.key_id).filter_by(sha256=_digest(token), kind="session").where(_token.expires_at > func.now())
    return await _caller(runtime, live)


async def end_session(runtime: Runtime, token: str) -> None:
    async with runtime.database.autocommit() as connection:
        await connection.execute(_delete(token, "session"))


async def sign_in_link(connection: AsyncConnection, console_url: str, key_id: int) -> str:
    """Returns a link that signs one browser in with that key, once, within `LINK_LIFETIME`."""
    return f"{console_url.rstrip('/')}/sign-in/{await _issue(connection, 'link', key_id, LINK_LIFETIME)}"


async def redeem_link(runtime: Runtime, token: str) -> Caller | None:
    return await _caller(runtime, _delete(token, "link").where(_token.expires_at > func.now()).returning(_token.key_id))


async def _caller(runtime: Runtime, key_query: Executable) -> Caller | None:
    async with runtime.database.autocommit() as connection:
        key_id = await connection.scalar(key_query)
        return None if key_id is None else await caller_of_key(connection, key_id)
