"""Uploads are files that a producer stores first and then names in commands. All those mails share the one copy."""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import func, insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import PostroomError
from postroom.results import Upload
from postroom_core.attachments.store import AttachmentStore
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.bulk_insert import as_arrays
from postroom_core.storage.retention import BatchResult
from postroom_core.storage.tables import UPLOADS
from postroom_core.tenants.directory import require_tenant
from postroom_schema.tables.email import upload

# This outlasts an outage of a long weekend, during which commands wait on the broker.
LIFETIME = timedelta(days=7)
MAX_UNUSED_UPLOADS = 10_000
MAX_UNUSED_BYTES = 10 * 1024**3

_uploads = upload.c
_KEEP_OBJECT = text("UPDATE email_attachment_object SET sweep_after = 'infinity' WHERE key = :key")
# The lock keeps retention from deleting an upload before this transaction has committed its link.
_LINK = text("""
    WITH locked AS (SELECT id FROM upload WHERE id = ANY (:uploads) FOR KEY SHARE), first_use AS (
        UPDATE upload SET used = true
        WHERE id IN (SELECT id FROM upload WHERE id = ANY (:uploads) AND NOT used FOR NO KEY UPDATE SKIP LOCKED)
    )
    INSERT INTO email_upload (message_id, position, upload_id)
    SELECT * FROM unnest(CAST(:messages AS bigint[]), CAST(:positions AS smallint[]), CAST(:uploads AS bytea[]))
        AS new (message_id, position, upload_id)
    WHERE upload_id IN (TABLE locked)
""")
_UNLINKED = "NOT EXISTS (SELECT FROM email_upload WHERE upload_id = upload.id)"
_LOCK_EXPIRED = text(
    f"SELECT id FROM upload WHERE expires_at <= now() AND {_UNLINKED} LIMIT :limit FOR UPDATE SKIP LOCKED"
)
# This is a second statement, so that it sees a link that was committed just before the lock was taken.
_DELETE = text(f"""
    WITH gone AS (DELETE FROM upload WHERE id = ANY (:ids) AND {_UNLINKED} RETURNING object_key), released AS (
        UPDATE email_attachment_object SET sweep_after = now() WHERE key IN (TABLE gone)
    )
    SELECT count(*) FROM gone
""")
_EXPIRE_IF_ONLY_FOR = text("""
    UPDATE upload SET expires_at = now()
    WHERE id IN (SELECT upload_id FROM email_upload WHERE message_id = ANY (:ids))
      AND NOT EXISTS (SELECT FROM email_upload WHERE upload_id = upload.id AND message_id <> ALL (:ids))
""")


class TooManyUploadsError(PostroomError):
    """A producer keeps uploading files that it never sends."""


class StoredUpload(NamedTuple):
    id: bytes
    size: int


FileContent = bytes | StoredUpload


def size_of(content: FileContent) -> int:
    return content.size if isinstance(content, StoredUpload) else len(content)


def _stored_id(token: str) -> bytes:
    """Only a hash is stored, so that the id in a command cannot be learnt from the database."""
    return hashlib.sha256(token.encode()).digest()


async def store_upload(
    runtime: Runtime, store: AttachmentStore, content: bytes, owner: str, producer: str, tenant: str | None = None
) -> Upload:
    """`owner` uploads the file and answers for its space. Only `producer` may name it in a command.

    With a `tenant`, it serves only that tenant's mail, and counts against the space that the owner has there.
    """
    unused = (
        select(func.count(), func.coalesce(func.sum(_uploads.size), 0))
        .filter_by(owner=owner, tenant=tenant)
        .where(~_uploads.used)
    )
    async with runtime.database.autocommit() as connection:
        count, size = (await connection.execute(unused)).one()
    if count >= MAX_UNUSED_UPLOADS or size + len(content) > MAX_UNUSED_BYTES:
        limit = f"{MAX_UNUSED_UPLOADS:,} uploads, or {MAX_UNUSED_BYTES // 1024**3} GiB,"
        raise TooManyUploadsError(f"a producer may have {limit} that no mail has named yet")
    token = f"up_{secrets.token_hex(20)}"
    sealed = UPLOADS.seal(runtime.keyring, content, id=_stored_id(token))
    (key,) = await store.put_objects("upload", [sealed])
    row = {"id": _stored_id(token), "owner": owner, "producer": producer, "size": len(content), "object_key": key}
    statement = insert(upload).values(
        **row, tenant=tenant, sealed=None if key else sealed, expires_at=func.now() + LIFETIME
    )
    async with runtime.database.transaction() as connection:
        if tenant:
            await require_tenant(connection, tenant)
        expires_at = (await connection.execute(statement.returning(_uploads.expires_at))).scalar_one()
        if key:
            await connection.execute(_KEEP_OBJECT, {"key": key})
    return Upload(id=token, size=len(content), expires_at=expires_at)


class UploadFinder:
    """Looks up the uploads that a group of commands names, each of them once."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str, str], StoredUpload | None] = {}

    async def find(self, connection: AsyncConnection, tenant: str, producer: str, token: str) -> StoredUpload | None:
        if (key := (tenant, producer, token)) not in self._found:
            query = select(_uploads.id, _uploads.size).filter_by(id=_stored_id(token), producer=producer)
            usable = _uploads.expires_at > func.now(), func.coalesce(_uploads.tenant, tenant) == tenant
            row = (await connection.execute(query.where(*usable))).first()
            self._found[key] = row and StoredUpload(*row)
        return self._found[key]


async def link_uploads(connection: AsyncConnection, links: Sequence[tuple[int, int, bytes]]) -> bool:
    """Each link is a message's id, a position and an upload's id. Returns False if an upload has been deleted."""
    linked = await connection.execute(_LINK, as_arrays(("messages", "positions", "uploads"), links))
    return linked.rowcount == len(links)


async def expire_uploads_of(connection: AsyncConnection, message_ids: Collection[int]) -> None:
    """Ends the life of the uploads that these messages, and no others, carry."""
    await connection.execute(_EXPIRE_IF_ONLY_FOR, {"ids": list(message_ids)})


async def delete_expired_uploads(connection: AsyncConnection, limit: int) -> BatchResult:
    """An upload stays as long as the body of any mail that carries it. The next sweep deletes its object."""
    ids = (await connection.scalars(_LOCK_EXPIRED, {"limit": limit})).all()
    return BatchResult(await connection.scalar(_DELETE, {"ids": ids}) if ids else 0, more=len(ids) == limit)
