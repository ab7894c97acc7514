"""API keys. Only their SHA-256 is stored: a key is 256 random bits, so a slow hash would add nothing."""

import hashlib
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Select, bindparam, func, insert, or_, select, true, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import PostroomError
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission, with_implied
from postroom_core.access.producers import EVERYONE_ELSE
from postroom_core.runtime.settings import parse_time
from postroom_core.tenants.scope import Tenants, as_tenants, intersect
from postroom_schema.tables.access import api_key, producer

# The prefix lets secret scanners recognise a leaked key.
KEY_PREFIX = "postroom_"
HINT_LENGTH = len(KEY_PREFIX) + 6
KEY_NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}"

_key = api_key.c
_LAST_USE_IS_STALE = or_(_key.last_used_at.is_(None), _key.last_used_at < func.now() - timedelta(minutes=1))
_own, _everyone = producer.alias(), producer.alias()
_UNREVOKED = (
    select(
        *_key["id", "name", "permissions", "tenants", "expires_at"],
        (_key.expires_at <= func.now()).label("expired"),
        _LAST_USE_IS_STALE.label("last_use_is_stale"),
        _own.c.settings.label("own_entry"),
        _everyone.c.settings.label("entry_for_everyone"),
    )
    .outerjoin_from(api_key, _own, _own.c.name == _key.name)
    .outerjoin(_everyone, _everyone.c.name == EVERYONE_ELSE)
    .where(_key.revoked_at.is_(None))
)
_BY_HASH = _UNREVOKED.where(_key.sha256 == bindparam("wanted"))
_BY_ID = _UNREVOKED.where(_key.id == bindparam("wanted"))


class KeyExpiredError(PostroomError):
    """Only the key's holder can cause it, so it may say more than the answer to a wrong key does."""


class ApiKey(BaseModel, frozen=True, from_attributes=True, coerce_numbers_to_str=True):
    id: str
    name: str = Field(description="The producer of the mail that it sends.")
    hint: str = Field(description="The first characters of the key.")
    permissions: list[Permission]
    tenants: list[str] | None = Field(description="The only tenants that it works for; null for all.")
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None = Field(description="It is updated at most once a minute.")
    revoked_at: datetime | None

    def works_at(self, moment: datetime) -> bool:
        return self.revoked_at is None and (self.expires_at is None or self.expires_at > moment)


class NewApiKey(ApiKey, frozen=True):
    key: str = Field(description="The key itself, which is shown only once.", repr=False)


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.strip().encode(errors="replace")).digest()


def read_key_expiry(typed: str) -> datetime:
    if span := re.fullmatch(r"([0-9]{1,5})([dh])", typed.strip()):
        hours = int(span[1]) * (24 if span[2] == "d" else 1)
        return datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)
    try:
        return parse_time(typed)
    except ValueError as error:
        raise PostroomError(f"the expiry {error}, or like 90d or 12h") from None


def keys_within(tenants: Tenants) -> ColumnElement[bool]:
    """The condition for the keys that work for none but these tenants."""
    return true() if tenants is None else _key.tenants.is_not(None) & _key.tenants.contained_by(sorted(tenants))


async def create_key(
    connection: AsyncConnection,
    actor: str,
    name: str,
    permissions: Collection[Permission],
    tenants: Tenants = None,
    expires_at: datetime | None = None,
) -> NewApiKey:
    if not re.fullmatch(KEY_NAME, name):
        raise PostroomError("a key's name has up to 100 letters, digits and _ . @ -, and starts with a letter or digit")
    if not permissions:
        raise PostroomError(f"a key needs at least one permission: {', '.join(Permission)}")
    key = KEY_PREFIX + secrets.token_hex(32)
    granted = [permission for permission in Permission if permission in permissions]
    new = insert(api_key).values(name=name, hint=key[:HINT_LENGTH], sha256=key_digest(key), permissions=granted)
    new = new.values(tenants=None if tenants is None else sorted(tenants), expires_at=expires_at)
    row = (await connection.execute(new.returning(api_key))).one()
    detail = {"name": name, "permissions": granted} | ({"expires_at": expires_at.isoformat()} if expires_at else {})
    await audit(connection, actor, "key.create", row.id, detail, tenants=tenants)
    return NewApiKey(**row._asdict(), key=key)


async def list_keys(connection: AsyncConnection, tenants: Tenants) -> list[ApiKey]:
    """Returns the newest first, and includes revoked and expired keys."""
    rows = await connection.execute(select(api_key).where(keys_within(tenants)).order_by(_key.id.desc()))
    return [ApiKey.model_validate(row) for row in rows]


async def authenticate(connection: AsyncConnection, presented: str) -> Caller | None:
    """Nothing is cached, so every replica refuses a revoked key from its next request on. Raises `KeyExpiredError`."""
    return await _caller(connection, _BY_HASH, key_digest(presented))


async def caller_of_key(connection: AsyncConnection, key_id: int) -> Caller | None:
    """Returns None once the key is revoked or has expired, which ends the console sessions that began with it."""
    with suppress(KeyExpiredError):
        return await _caller(connection, _BY_ID, key_id)
    return None


async def _caller(connection: AsyncConnection, query: Select[*tuple[Any, ...]], wanted: bytes | int) -> Caller | None:
    row = (await connection.execute(query, {"wanted": wanted})).one_or_none()
    if row is None:
        return None
    if row.expired:
        raise KeyExpiredError(f"the key expired at {row.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC")
    if row.last_use_is_stale:
        await connection.execute(
            update(api_key).where(_key.id == row.id, _LAST_USE_IS_STALE).values(last_used_at=func.now())
        )
    permissions = with_implied(map(Permission, row.permissions))
    # The entry `*` describes producers. If it bound operators' keys too, no admin could manage the installation.
    fallback = None if Permission.VIEW in permissions else row.entry_for_everyone
    entry = fallback if row.own_entry is None else row.own_entry
    bound_to = intersect(as_tenants(row.tenants), as_tenants((entry or {}).get("tenants")))
    return Caller(row.name, f"key:{row.name}#{row.id}", permissions, row.id, bound_to, expires_at=row.expires_at)
