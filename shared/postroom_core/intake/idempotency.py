"""Idempotency keys. A producer that repeats a command gets the first result, and nothing is stored twice."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import DEFAULT_TENANT
from postroom.results import Reason, Result, ResultStatus
from postroom.validation import KEY_CONFLICT, content_fingerprint
from postroom_core.intake.command import Command, with_receipts
from postroom_core.intake.handler import Draft
from postroom_core.runtime.keyring import KeyRing, UnsealError
from postroom_core.storage.tables import FINGERPRINTS

HEADER_CONFLICT = Reason(
    code=KEY_CONFLICT.code, field=None, message="the header Idempotency-Key was already used for other content"
)

_LOOK_UP = text("""
    SELECT key_hash, message_id, rfc_message_id, sealed_fingerprint FROM idempotency_key WHERE key_hash = ANY (:hashes)
""")
# Keys are inserted in one order, so that two groups that share keys wait for each other instead of deadlocking.
_TAKE = text("""
    INSERT INTO idempotency_key (key_hash, message_id, rfc_message_id, sealed_fingerprint)
    SELECT * FROM unnest(CAST(:hashes AS bytea[]), CAST(:ids AS bigint[]), CAST(:rfc_ids AS text[]),
                         CAST(:fingerprints AS bytea[])) AS new (key_hash, id, rfc_id, fingerprint)
    ORDER BY key_hash, id
    ON CONFLICT (key_hash) DO NOTHING RETURNING message_id
""")


@dataclass(frozen=True, slots=True)
class Key:
    """Hashes of a command's key and of its content. They are stored, so the way they are made must not change."""

    hash: bytes
    fingerprint: bytes
    old_hash: bytes | None = None
    """For the header Idempotency-Key only: schema 0007 stored it under this hash of the header and the content."""


def key_hash(kind: str, producer: str, key: str) -> bytes:
    return hashlib.sha256(f"{kind}\0{producer}\0key\0{key}".encode()).digest()


def with_request_key(commands: Sequence[Command], kind: str, request_key: str) -> list[Command]:
    """Gives each command without a key of its own one made from the header Idempotency-Key and its index."""
    if not commands:
        return []
    receipt = hashlib.sha256(f"{kind}\0{commands[0].producer}\0request\0{request_key}".encode()).digest()
    return with_receipts((replace(command, request_key=request_key) for command in commands), receipt)


class IdempotencyKeys:
    def __init__(self, keyring: KeyRing, kind: str) -> None:
        self._fingerprints = keyring.subkeys(FINGERPRINTS.purpose)
        self._kind = kind

    def of(self, command: Command) -> Key:
        key = self._within_tenant(command)
        if command.tenant == DEFAULT_TENANT:
            return key
        hashed = hashlib.sha256(f"tenant\0{command.tenant}\0".encode() + key.hash).digest()
        return Key(hashed, key.fingerprint, key.old_hash and hashed)

    def _within_tenant(self, command: Command) -> Key:
        fingerprint = content_fingerprint(command.fields)
        if command.key is not None:
            return Key(key_hash(self._kind, command.producer, command.key), fingerprint)
        if command.message_id:
            return Key(self._hash_with_content(command, command.message_id, fingerprint), fingerprint)
        old_hash = self._hash_with_content(command, command.request_key, fingerprint) if command.request_key else None
        return Key(hashlib.sha256(command.receipt).digest(), fingerprint, old_hash)

    def _hash_with_content(self, command: Command, id: str, fingerprint: bytes) -> bytes:
        scope = f"{self._kind}\0{command.producer}\0message\0{id}\0{command.position}\0"
        return hashlib.sha256(scope.encode() + fingerprint).digest()

    async def earlier_results(self, connection: AsyncConnection, keys: Sequence[Key]) -> dict[Key, Result]:
        """Returns DUPLICATE or a conflict for each key that has already been taken."""
        wanted = [(key, key.hash) for key in keys] + [(key, key.old_hash) for key in keys if key.old_hash]
        rows = await connection.execute(_LOOK_UP, {"hashes": [hashed for _, hashed in wanted]})
        taken = {row[0]: row for row in rows.all()}
        return {key: self._compare(key, *taken[hashed]) for key, hashed in wanted if hashed in taken}

    def _compare(self, key: Key, hashed: bytes, message_id: int, rfc_message_id: str | None, sealed: bytes) -> Result:
        try:
            if self._fingerprints.open(sealed, hashed.hex()) != key.fingerprint:
                return Result(status=ResultStatus.REFUSED, reasons=[HEADER_CONFLICT if key.old_hash else KEY_CONFLICT])
        except UnsealError:
            # The encryption key has been dropped. The idempotency key is still taken, so assume that this is a repeat.
            pass
        return Result(status=ResultStatus.DUPLICATE, message_id=str(message_id), rfc_message_id=rfc_message_id)

    async def take(self, connection: AsyncConnection, drafts: Sequence[tuple[Key, Draft]]) -> set[int]:
        """Returns the ids of the drafts that got their keys. It waits for a transaction that is taking one of them."""
        values = {
            "hashes": [key.hash for key, _ in drafts],
            "ids": [draft.id for _, draft in drafts],
            "rfc_ids": [draft.result.rfc_message_id for _, draft in drafts],
            "fingerprints": [self._fingerprints.seal(key.fingerprint, key.hash.hex()) for key, _ in drafts],
        }
        return set((await connection.scalars(_TAKE, values)).all())
