"""Keys: a producer that repeats a command gets the first result, and nothing is stored twice."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import Reason, Result, ResultStatus
from postroom_core.intake.command import Command, with_receipt
from postroom_core.intake.handler import Drafted
from postroom_core.runtime.keyring import KeyRing, UnsealError

# A retry may come from another process, and with a new Message-ID, so neither is part of the content.
_NOT_CONTENT = ("idempotency_key", "source", "rfc_message_id")
_CANONICAL = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=lambda number: {"\0": str(number.normalize())}
)
_CONFLICT = Reason(
    code="idempotency_conflict", field="idempotency_key", message="was already used for a command with other content"
)
HEADER_CONFLICT = Reason(
    code=_CONFLICT.code, field=None, message="the header Idempotency-Key was already used for other content"
)

_LOOK_UP = text("""
    SELECT key_hash, message_id, rfc_message_id, sealed_fingerprint FROM idempotency_key WHERE key_hash = ANY (:hashes)
""")
# In one order, so that two groups that share keys wait for each other instead of deadlocking.
_TAKE = text("""
    INSERT INTO idempotency_key (key_hash, message_id, rfc_message_id, sealed_fingerprint)
    SELECT * FROM unnest(CAST(:hashes AS bytea[]), CAST(:ids AS bigint[]), CAST(:rfc_ids AS text[]),
                         CAST(:fingerprints AS bytea[])) AS new (key_hash, id, rfc_id, fingerprint)
    ORDER BY key_hash, id
    ON CONFLICT (key_hash) DO NOTHING RETURNING message_id
""")


@dataclass(frozen=True, slots=True)
class Key:
    """How both hashes are made is part of the stored format."""

    hash: bytes
    fingerprint: bytes
    carried_hash: bytes | None = None
    """Only for the header Idempotency-Key: the hash of it and the content, under which schema 0007 stored it."""


def key_hash(kind: str, producer: str, key: str) -> bytes:
    return hashlib.sha256(f"{kind}\0{producer}\0key\0{key}".encode()).digest()


def under_request_key(commands: Sequence[Command], kind: str, request_key: str) -> list[Command]:
    """The header Idempotency-Key, with its place in the array, stands for each command that has no key of its own."""
    if not commands:
        return []
    receipt = hashlib.sha256(f"{kind}\0{commands[0].producer}\0request\0{request_key}".encode()).digest()
    return with_receipt((replace(command, request_key=request_key) for command in commands), receipt)


class IdempotencyKeys:
    def __init__(self, keyring: KeyRing, kind: str) -> None:
        self._fingerprints = keyring.subkeys("fingerprint")
        self._kind = kind

    def of(self, command: Command) -> Key:
        content = {name: value for name, value in command.fields.items() if name not in _NOT_CONTENT}
        fingerprint = hashlib.sha256(_CANONICAL.encode(content).encode()).digest()
        if command.key is not None:
            return Key(key_hash(self._kind, command.producer, command.key), fingerprint)
        if command.message_id:
            return Key(self._carried_hash(command, command.message_id, fingerprint), fingerprint)
        carried_hash = self._carried_hash(command, command.request_key, fingerprint) if command.request_key else None
        return Key(hashlib.sha256(command.receipt).digest(), fingerprint, carried_hash)

    def _carried_hash(self, command: Command, carried_id: str, fingerprint: bytes) -> bytes:
        carried = f"{self._kind}\0{command.producer}\0message\0{carried_id}\0{command.position}\0"
        return hashlib.sha256(carried.encode() + fingerprint).digest()

    async def earlier_results(self, connection: AsyncConnection, keys: Sequence[Key]) -> dict[Key, Result]:
        """DUPLICATE or a conflict, for each key that has been taken."""
        wanted = [(key, key.hash) for key in keys] + [(key, key.carried_hash) for key in keys if key.carried_hash]
        rows = await connection.execute(_LOOK_UP, {"hashes": [hashed for _, hashed in wanted]})
        taken = {row[0]: row for row in rows.all()}
        return {key: self._repeat(key, *taken[hashed]) for key, hashed in wanted if hashed in taken}

    def _repeat(self, key: Key, hashed: bytes, message_id: int, rfc_message_id: str | None, sealed: bytes) -> Result:
        try:
            if self._fingerprints.open(sealed, hashed.hex()) != key.fingerprint:
                return Result(status=ResultStatus.REFUSED, reasons=[HEADER_CONFLICT if key.carried_hash else _CONFLICT])
        except UnsealError:
            # Its secret key has been dropped. The idempotency key is still taken, and a repeat is the likely cause.
            pass
        return Result(status=ResultStatus.DUPLICATE, message_id=str(message_id), rfc_message_id=rfc_message_id)

    async def take(self, connection: AsyncConnection, drafts: Sequence[tuple[Key, Drafted]]) -> set[int]:
        """The ids of the drafts that got their key. It waits for any transaction that is taking the same one."""
        values = {
            "hashes": [key.hash for key, _ in drafts],
            "ids": [draft.id for _, draft in drafts],
            "rfc_ids": [draft.result.rfc_message_id for _, draft in drafts],
            "fingerprints": [self._fingerprints.seal(key.fingerprint, key.hash.hex()) for key, _ in drafts],
        }
        return set((await connection.scalars(_TAKE, values)).all())
