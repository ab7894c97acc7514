"""Stores the keys that must outlive a rotation. They are encrypted with the key ring.

An unsubscribe link or a reply address in somebody's mailbox cannot be made again, nor an address that was erased or
searched for hashed again.
"""

import hashlib

from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.tables import LASTING_KEYS
from postroom_schema.tables.suppressions import lasting_key

ERASURE_KEY = "erasure"
LINK_KEY_ID_BYTES = 4
_SEARCH_KEY_PREFIX = "search:"
_TOKEN_KEY_PREFIX = "token:"


def link_keys(keyring: KeyRing) -> dict[bytes, bytes]:
    """Returns the keys of unsubscribe links by id. There is one for each key of the ring, newest first."""
    keys = keyring.subkeys("unsubscribe").digests(b"link")
    return {hashlib.sha256(key).digest()[:LINK_KEY_ID_BYTES]: key for key in keys}


def link_key_name(key_id: bytes) -> str:
    return f"unsubscribe:{key_id.hex()}"


def search_keys(keyring: KeyRing) -> list[bytes]:
    """Returns the keys that hash the addresses of audited searches, one for each key of the ring, newest first."""
    return keyring.subkeys("audit").digests(b"search")


async def all_search_keys(connection: AsyncConnection, keyring: KeyRing) -> set[bytes]:
    """Adds those of the keys that have left the ring."""
    return {*search_keys(keyring), *await _stored_keys(connection, keyring, _SEARCH_KEY_PREFIX)}


def token_keys(keyring: KeyRing) -> list[bytes]:
    """Returns the keys that sign bounce and reply tokens, one for each key of the ring, newest first."""
    return keyring.subkeys("inbound").digests(b"token")


async def all_token_keys(connection: AsyncConnection, keyring: KeyRing) -> set[bytes]:
    """Adds those of the keys that have left the ring."""
    return {*token_keys(keyring), *await _stored_keys(connection, keyring, _TOKEN_KEY_PREFIX)}


async def _stored_keys(connection: AsyncConnection, keyring: KeyRing, prefix: str) -> list[bytes]:
    rows = await connection.execute(select(lasting_key).where(lasting_key.c.name.startswith(prefix)))
    return [LASTING_KEYS.open_row(keyring, row) for row in rows]


async def read_key(connection: AsyncConnection, keyring: KeyRing, name: str) -> bytes | None:
    sealed = await connection.scalar(select(lasting_key.c.sealed).where(lasting_key.c.name == name))
    return None if sealed is None else LASTING_KEYS.open(keyring, sealed, name=name)


async def store_if_absent(connection: AsyncConnection, keyring: KeyRing, name: str, key: bytes) -> None:
    sealed = LASTING_KEYS.seal(keyring, key, name=name)
    await connection.execute(insert(lasting_key).values(name=name, sealed=sealed).on_conflict_do_nothing())


async def rekey_lasting_keys(connection: AsyncConnection, keyring: KeyRing) -> int:
    """Afterwards, nothing that these keys protect needs the ring's older keys. Returns how many keys moved."""
    for prefix, keys in ((_SEARCH_KEY_PREFIX, search_keys(keyring)), (_TOKEN_KEY_PREFIX, token_keys(keyring))):
        for key in keys:
            await store_if_absent(connection, keyring, prefix + hashlib.sha256(key).hexdigest()[:8], key)
    for key_id, key in link_keys(keyring).items():
        await store_if_absent(connection, keyring, link_key_name(key_id), key)
    rows = await connection.execute(select(lasting_key).order_by(lasting_key.c.name).with_for_update())
    old = [row for row in rows if not row.sealed.startswith(keyring.newest_header)]
    for name, sealed in old:
        resealed = LASTING_KEYS.seal(keyring, LASTING_KEYS.open(keyring, sealed, name=name), name=name)
        await connection.execute(update(lasting_key).where(lasting_key.c.name == name).values(sealed=resealed))
    return len(old)
