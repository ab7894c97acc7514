"""API keys. Only their SHA-256 is stored: a key is 256 random bits, so a slow hash would add nothing."""

import hashlib
import re
import secrets
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import RowMapping, Select, bindparam, func, insert, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError, NotFoundError, PostroomError
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission, with_implied
from postroom_schema.tables.access import api_key

# Lets secret scanners recognise a leaked key.
KEY_PREFIX = "postroom_"
HINT_LENGTH = len(KEY_PREFIX) + 6
KEY_NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}"

_key = api_key.c
_USE_IS_NEWS = or_(_key.last_used_at.is_(None), _key.last_used_at < func.now() - timedelta(minutes=1))
_LIVE = select(_key.id, _key.name, _key.permissions, _USE_IS_NEWS.label("use_is_news")).where(_key.revoked_at.is_(None))
_BY_HASH = _LIVE.where(_key.sha256 == bindparam("wanted"))
_BY_ID = _LIVE.where(_key.id == bindparam("wanted"))


class ApiKey(BaseModel, frozen=True):
    id: str
    name: str = Field(description="The producer of the mail that it sends.")
    hint: str = Field(description="How the key begins.")
    permissions: list[Permission]
    created_at: datetime
    last_used_at: datetime | None = Field(description="To the minute.")
    revoked_at: datetime | None


class NewApiKey(ApiKey, frozen=True):
    key: str = Field(description="Shown this once.", repr=False)


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.strip().encode(errors="replace")).digest()


def _described(row: RowMapping) -> dict[str, Any]:
    return dict(row) | {"id": str(row["id"])}


async def create_key(
    connection: AsyncConnection, actor: str, name: str, permissions: Collection[Permission]
) -> NewApiKey:
    if not re.fullmatch(KEY_NAME, name):
        raise PostroomError("a key's name has up to 100 letters, digits and _ . @ -, and starts with a letter or digit")
    if not permissions:
        raise PostroomError(f"a key needs at least one permission: {', '.join(Permission)}")
    key = KEY_PREFIX + secrets.token_hex(32)
    granted = [permission for permission in Permission if permission in permissions]
    new = insert(api_key).values(name=name, hint=key[:HINT_LENGTH], sha256=key_digest(key), permissions=granted)
    row = (await connection.execute(new.returning(api_key))).mappings().one()
    await audit(connection, actor, "key.create", row["id"], {"name": name, "permissions": granted})
    return NewApiKey(**_described(row), key=key)


async def list_keys(connection: AsyncConnection) -> list[ApiKey]:
    """Newest first, revoked ones too."""
    rows = await connection.execute(select(api_key).order_by(_key.id.desc()))
    return [ApiKey(**_described(row)) for row in rows.mappings()]


async def revoke_key(connection: AsyncConnection, actor: str, key_id: int) -> ApiKey:
    revoke = update(api_key).filter_by(id=key_id, revoked_at=None).values(revoked_at=func.now())
    row = (await connection.execute(revoke.returning(api_key))).mappings().one_or_none()
    if row is None:
        if await connection.scalar(select(_key.id).filter_by(id=key_id)):
            raise ConflictError(f"key {key_id} is already revoked")
        raise NotFoundError(f"there is no key {key_id}")
    await audit(connection, actor, "key.revoke", key_id, {"name": row["name"]})
    return ApiKey(**_described(row))


async def authenticate(connection: AsyncConnection, presented: str) -> Caller | None:
    """Nothing is cached, so a revocation holds from the next request on, on every replica."""
    return await _caller(connection, _BY_HASH, key_digest(presented))


async def caller_of_key(connection: AsyncConnection, key_id: int) -> Caller | None:
    """For a session that began with this key, and ends with it."""
    return await _caller(connection, _BY_ID, key_id)


async def _caller(connection: AsyncConnection, query: Select[*tuple[Any, ...]], wanted: bytes | int) -> Caller | None:
    row = (await connection.execute(query, {"wanted": wanted})).one_or_none()
    if row is None:
        return None
    if row.use_is_news:
        await connection.execute(update(api_key).where(_key.id == row.id, _USE_IS_NEWS).values(last_used_at=func.now()))
    return Caller(row.name, f"key:{row.name}#{row.id}", with_implied(map(Permission, row.permissions)), row.id)
