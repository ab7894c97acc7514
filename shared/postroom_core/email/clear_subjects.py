"""Encrypts the subjects and body hashes that earlier releases have stored in clear.

`postroom migrate` does it for the stored mail, and dispatchers for what an old process stores during a rolling upgrade.
"""

from collections.abc import Mapping

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom_core.email.subjects import SealedSubject, keyed_hash, seal_subject
from postroom_core.mime.bounces import bounce_evidence
from postroom_core.mime.scrubber import without_subject
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.bulk_insert import as_arrays
from postroom_core.storage.key_check import first_key_is_in_use
from postroom_schema.tables.email import IS_UNENCRYPTED

BATCH_SIZE = 1000

_ANY = text(f"SELECT id FROM email_message WHERE {IS_UNENCRYPTED} ORDER BY id LIMIT 1")
_LOCK = text(f"""
    SELECT id, subject, body_sha256, classified OR category = '{Category.SECURITY}' AS has_keyed_hash
    FROM email_message WHERE ({IS_UNENCRYPTED}) AND id > :after ORDER BY id LIMIT :limit FOR NO KEY UPDATE SKIP LOCKED
""")
_ENCRYPT = text("""
    UPDATE email_message AS message
    SET subject = NULL, body_sha256 = '',
        sealed_subject = new.sealed_subject, sealed_body_sha256 = new.sealed_body_sha256
    FROM unnest(CAST(:ids AS bigint[]), CAST(:sealed_subject AS bytea[]), CAST(:sealed_body_sha256 AS bytea[]))
        AS new (id, sealed_subject, sealed_body_sha256)
    WHERE message.id = ANY (:ids) AND message.id = new.id
""")
_REPLIES = text("""
    SELECT delivery_id, error FROM delivery_attempt WHERE delivery_id = ANY (:ids) AND error IS NOT NULL
    UNION
    SELECT message_id, reason FROM email_recipient
    WHERE message_id = ANY (:ids) AND reason IS NOT NULL AND status <> 'SUPPRESSED'
    UNION
    SELECT message_id, detail FROM email_event
    WHERE message_id = ANY (:ids) AND detail IS NOT NULL AND type NOT IN ('CLICKED', 'UNSUBSCRIBED')
""")
_REPLACE_REPLY = text("""
    WITH attempts AS (UPDATE delivery_attempt SET error = :new WHERE delivery_id = :id AND error = :old),
    recipients AS (UPDATE email_recipient SET reason = :new WHERE message_id = :id AND reason = :old),
    events AS (UPDATE email_event SET detail = :new WHERE message_id = :id AND detail = :old),
    suppressions AS (
        UPDATE suppression SET note = :new
        WHERE address_key = ANY (ARRAY(SELECT address_key FROM email_recipient WHERE message_id = :id)) AND note = :old
    )
    UPDATE destination_health SET last_failure_reason = replace(last_failure_reason, :old, :new)
    WHERE strpos(last_failure_reason, :old) > 0
""")


class SubjectEncrypter:
    """Each batch locks only its own rows, and steps over those that others have locked."""

    def __init__(self, keyring: KeyRing, batch_size: int = BATCH_SIZE) -> None:
        self._keyring, self._batch_size = keyring, batch_size
        self.resume_after = 0
        """The last id of the previous batch, or 0 once a pass has ended."""

    async def encrypt_batch(self, connection: AsyncConnection) -> int:
        """Returns the number of mails. A pass begins only if the stored data proves that the first key is right."""
        after, self.resume_after = self.resume_after, 0
        if not after and not (await any_in_clear(connection) and await first_key_is_in_use(connection, self._keyring)):
            return 0
        rows = (await connection.execute(_LOCK, {"after": after, "limit": self._batch_size})).all()
        if not rows:
            return 0
        sealed = []
        for id, subject, body_sha256, has_keyed_hash in rows:
            # A notification's mail has a private subject, but was stored with a plain hash.
            if subject is None and not has_keyed_hash:
                body_sha256 = keyed_hash(self._keyring, body_sha256)
            sealed.append(seal_subject(self._keyring, id, subject, body_sha256))
        await connection.execute(_ENCRYPT, as_arrays(SealedSubject._fields, sealed) | {"ids": [row.id for row in rows]})
        await _remove_quotes(connection, {row.id: row.subject for row in rows if row.subject})
        self.resume_after = rows[-1].id if len(rows) == self._batch_size else 0
        return len(rows)


async def any_in_clear(connection: AsyncConnection) -> bool:
    return await connection.scalar(_ANY) is not None


async def _remove_quotes(connection: AsyncConnection, subjects: Mapping[int, str]) -> None:
    """Takes each subject out of the stored replies about its mail, and out of the copies of those replies."""
    for id, old in (await connection.execute(_REPLIES, {"ids": list(subjects)})).all():
        if without_subject(old, subjects[id]) != old:
            # The subject may be one of the reply's own words, by which `suppressions soft-bounces` will judge it.
            new = bounce_evidence(old, private=False, subject=subjects[id])
            await connection.execute(_REPLACE_REPLY, {"id": id, "old": old, "new": new})
