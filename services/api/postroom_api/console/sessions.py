"""Sessions and sign-in links. They are rows, so they work on any replica, and end with their key."""

import hashlib
import secrets
from datetime import timedelta
from typing import Annotated

from pydantic import Field
from sqlalchemy import delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.callers import Caller
from postroom_core.access.keys import caller_of_key
from postroom_core.runtime.settings import Settings
from postroom_schema.tables.console import console_token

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


async def start_session(connection: AsyncConnection, caller: Caller, settings: ConsoleSettings) -> str:
    return await _issue(connection, "session", caller.key_id, timedelta(hours=settings.console_session_hours))


async def caller_of_session(connection: AsyncConnection, token: str) -> Caller | None:
    live = select(_token.key_id).filter_by(sha256=_digest(token), kind="session").where(_token.expires_at > func.now())
    key_id = await connection.scalar(live)
    return None if key_id is None else await caller_of_key(connection, key_id)


async def end_session(connection: AsyncConnection, token: str) -> None:
    await connection.execute(delete(console_token).filter_by(sha256=_digest(token), kind="session"))


async def sign_in_link(connection: AsyncConnection, console_url: str, key_id: int) -> str:
    """Signs one browser in as that key, once, within `LINK_LIFETIME`."""
    return f"{console_url.rstrip('/')}/sign-in/{await _issue(connection, 'link', key_id, LINK_LIFETIME)}"


async def redeem_link(connection: AsyncConnection, token: str) -> Caller | None:
    spend = delete(console_token).filter_by(sha256=_digest(token), kind="link").where(_token.expires_at > func.now())
    key_id = await connection.scalar(spend.returning(_token.key_id))
    return None if key_id is None else await caller_of_key(connection, key_id)
