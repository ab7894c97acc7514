"""The key pairs that producers seal commands to, and the record of who has used which.

Each key of the ring yields one pair, so there is no further secret to keep. A command may wait in a queue or an outbox
for any time, so `postroom rekey` stores the older private keys, which then outlive their place in the ring.
"""

import time
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

from cryptography.hazmat.primitives.asymmetric import ec
from joserfc.jwk import ECKey
from pydantic import BaseModel, Field
from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.wire.sealing import ALGORITHM
from postroom_core.runtime.keyring import KeyRing, UnsealError
from postroom_core.storage.tables import LASTING_KEYS
from postroom_core.suppressions.lasting_keys import store_if_absent
from postroom_schema.tables.intake import sealing_key_use
from postroom_schema.tables.suppressions import lasting_key

# A producer that has used the current key may still have replicas with the old one.
ROLLOUT = timedelta(hours=1)

_NAME_PREFIX = "sealing:"
# A stored key begins with the time at which it was stored, so that the newest can be tried first.
_TIME_BYTES = 8

PrivateKeys = dict[str, ECKey]
"""By their ids, with the likeliest first."""


class PublicKey(BaseModel, frozen=True):
    """A JSON Web Key (RFC 7517)."""

    kty: Literal["EC"]
    crv: Literal["P-256"]
    x: str
    y: str
    kid: str = Field(description="The key's thumbprint (RFC 7638).")
    use: Literal["enc"]
    alg: str


class KeyUse(BaseModel, frozen=True):
    producer: str
    kid: str
    last_used_at: datetime = Field(description="It is updated about once a minute.")
    current: bool = Field(description="Whether this is the key that `postroom sealing-key` prints.")
    needs_update: bool = Field(description="The key is another, and the producer used it last or in the past hour.")


def _secrets(keyring: KeyRing) -> list[bytes]:
    return keyring.subkeys("sealing_key").digests(b"P-256")


@cache
def _key_pair(secret: bytes) -> tuple[str, ECKey]:
    """Producers hold the public key, so the way in which it is made must never change."""
    curve = ec.SECP256R1()
    key = ECKey.import_key(ec.derive_private_key(int.from_bytes(secret) % (curve.group_order - 1) + 1, curve))
    return key.thumbprint(), key


def public_key(keyring: KeyRing) -> PublicKey:
    kid, key = _key_pair(_secrets(keyring)[0])
    return PublicKey.model_validate({**key.as_dict(private=False), "kid": kid, "use": "enc", "alg": ALGORITHM})


def ring_keys(keyring: KeyRing) -> PrivateKeys:
    return dict(map(_key_pair, _secrets(keyring)))


async def load_keys(connection: AsyncConnection, keyring: KeyRing) -> PrivateKeys:
    """Returns the ring's keys, and then those that `store_older_keys` has kept."""
    stored = []
    for row in await connection.execute(select(lasting_key).where(lasting_key.c.name.startswith(_NAME_PREFIX))):
        with suppress(UnsealError):  # Commands for this key are parked, and the other keys go on working.
            stored.append(LASTING_KEYS.open_row(keyring, row))
    return ring_keys(keyring) | dict(_key_pair(value[_TIME_BYTES:]) for value in sorted(stored, reverse=True))


async def store_older_keys(connection: AsyncConnection, keyring: KeyRing) -> None:
    for secret in reversed(_secrets(keyring)[1:]):
        kid, _ = _key_pair(secret)
        await store_if_absent(connection, keyring, _NAME_PREFIX + kid, time.time_ns().to_bytes(_TIME_BYTES) + secret)


async def record_use(connection: AsyncConnection, producer: str, kid: str) -> None:
    new = insert(sealing_key_use).values(producer=producer, kid=kid)
    await connection.execute(
        new.on_conflict_do_update(index_elements=["producer", "kid"], set_={"last_used_at": func.now()})
    )


async def find_uses(connection: AsyncConnection, keyring: KeyRing) -> list[KeyUse]:
    uses = sealing_key_use.c
    current = uses.kid == public_key(keyring).kid
    latest = uses.last_used_at == func.max(uses.last_used_at).over(partition_by=uses.producer)
    needs_update = ~current & (latest | (uses.last_used_at > func.now() - ROLLOUT))
    query = select(sealing_key_use, current.label("current"), needs_update.label("needs_update"))
    rows = await connection.execute(query.order_by(uses.producer, uses.last_used_at.desc()))
    return [KeyUse.model_validate(dict(row)) for row in rows.mappings()]
