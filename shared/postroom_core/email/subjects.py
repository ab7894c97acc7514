"""A mail's subject and its body's hash are encrypted in its own row, where they outlast the body.

The hash is encrypted because a body often repeats its subject, so hashing guessed bodies would reveal it. Earlier
releases store both in clear, and `clear_subjects` encrypts those.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Row

from postroom_core.runtime.keyring import KeyRing, UnsealError
from postroom_core.storage.tables import BODIES, BODY_HASHES, SUBJECTS

SUBJECT_COLUMNS = "classified, subject, sealed_subject"
"""`open_subject` needs these columns of `email_message`, and its `id`."""


class SealedSubject(NamedTuple):
    sealed_subject: bytes | None
    sealed_body_sha256: bytes | None


def seal_subject(keyring: KeyRing, message_id: int, subject: str | None, body_sha256: bytes) -> SealedSubject:
    return SealedSubject(
        None if subject is None else SUBJECTS.seal(keyring, subject.encode(), id=message_id),
        BODY_HASHES.seal(keyring, body_sha256, id=message_id) if body_sha256 else None,
    )


def keyed_hash(keyring: KeyRing, body_sha256: bytes) -> bytes:
    """Private mail shows this hash, since whoever may list mail could find a short code by trying them all."""
    return keyring.subkeys(BODIES.purpose).digest(body_sha256)


def open_subject(keyring: KeyRing, row: Row[*tuple[Any, ...]]) -> str | None:
    """Returns None if the subject is private, has been erased, or is under a key that the ring lacks."""
    # An earlier release that classifies stored mail does not know of the encrypted subject, and leaves it.
    if row.sealed_subject is not None and not row.classified:
        with suppress(UnsealError):
            return SUBJECTS.open(keyring, row.sealed_subject, id=row.id).decode()
    return str(row.subject) if row.subject is not None else None


def open_body_hash(keyring: KeyRing, row: Row[*tuple[Any, ...]]) -> bytes:
    """It is empty if the hash has been removed, or is under a key that the ring lacks."""
    if row.sealed_body_sha256 is not None:
        with suppress(UnsealError):
            return BODY_HASHES.open(keyring, row.sealed_body_sha256, id=row.id)
    return bytes(row.body_sha256)
