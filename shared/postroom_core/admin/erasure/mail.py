"""Erases a person from mail. Mail that has not yet been sent to its other recipients still goes to them."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import Mailbox, address_key
from postroom_core.admin.erasure.mentions import ERASED_ADDRESS, Mentions
from postroom_core.admin.erasure.state import Erasure
from postroom_core.attachments.store import AttachmentStore
from postroom_core.attachments.uploads import delete_expired_uploads, expire_uploads_of
from postroom_core.delivery.transitions import cancel_if_waiting
from postroom_core.email.content import ContentSealer, EmailContent
from postroom_core.email.submitted import with_recipients_shown
from postroom_core.events.status import StatusEvents
from postroom_core.events.types import EventType
from postroom_core.storage.deletion import delete_bodies, delete_deliveries
from postroom_core.storage.tables import BODIES, SUBJECTS

_UPLOADS_AT_ONCE = 100
_ADDRESSED = text("SELECT DISTINCT message_id FROM email_recipient WHERE address_key = ANY (:keys) ORDER BY 1")
_LOCK = text("SELECT id, finished_at IS NOT NULL FROM delivery WHERE id = ANY (:ids) ORDER BY id FOR UPDATE")
_SHARED = text(f"""
    SELECT DISTINCT message_id FROM email_recipient
    WHERE message_id = ANY (:ids) AND address_key <> ALL (:keys) AND address_key <> '{ERASED_ADDRESS}'
""")
# The recipient's row stays, because attempts and events refer to recipients by position.
_ANONYMISE = text(f"""
    WITH anonymised AS (
        UPDATE email_recipient
        SET address = '{ERASED_ADDRESS}', address_key = '{ERASED_ADDRESS}', reason = 'erased',
            status = CASE WHEN message_id = ANY (:unfinished) AND coalesce(status, 'FAILED') = 'FAILED'
                          THEN 'SUPPRESSED' ELSE status END
        WHERE message_id = ANY (:ids) AND address_key = ANY (:keys)
        RETURNING message_id, position
    ), without_subject AS (
        UPDATE email_message SET sealed_subject = NULL, subject = NULL WHERE id = ANY (:ids)
    )
    DELETE FROM email_event WHERE message_id = ANY (:ids) AND (message_id, position) IN (TABLE anonymised)
""")
_CONTENT = text("SELECT sealed FROM email_content WHERE message_id = :id FOR NO KEY UPDATE")
_REPLACE_CONTENT = text("UPDATE email_content SET sealed = :sealed WHERE message_id = :id")
_SHORTEN_LIFE = text("UPDATE email_content SET short_lived = true WHERE message_id = ANY (:ids)")


def _blanked(content: EmailContent, mentions: Mentions, senders: Collection[str]) -> EmailContent:
    """`senders` are the keys of addresses that a provider sends from. They stay in From and Reply-To."""

    def others(mailboxes: Sequence[Mailbox], keep: Collection[str] = ()) -> tuple[Mailbox, ...]:
        return tuple(
            one if address_key(one.address) in keep else replace(one, name=mentions.blanked(one.name))
            for one in mailboxes
            if address_key(one.address) in keep or not mentions.is_whole(one.address)
        )

    texts = ("subject", "text", "html", "calendar", "variables")
    return replace(
        content,
        sender=next(iter(others([content.sender], senders)), Mailbox(ERASED_ADDRESS)),
        reply_to=others(content.reply_to, senders),
        to=others(content.to),
        cc=others(content.cc),
        bcc=others(content.bcc),
        headers=tuple((name, mentions.blanked(value)) for name, value in content.headers),
        files=tuple(replace(file, filename=mentions.blanked(file.filename)) for file in content.files),
        **{name: mentions.blanked(getattr(content, name)) for name in texts},
    )


async def erase_mail(erasure: Erasure) -> None:
    async def bodies_naming(addresses: Sequence[str]) -> list[int]:
        mentions, bodies = Mentions(addresses), erasure.decrypted(BODIES)
        # A submitted mail's bytes follow its decoded text, and may be in any charset.
        texts = ((row, zlib.decompress(plain).decode(errors="replace")) async for row, plain in bodies)
        return [row.message_id async for row, text in texts if mentions.found_in(text)]

    async with erasure.database.autocommit() as connection:
        addressed = (await connection.scalars(_ADDRESSED, {"keys": list(erasure.keys)})).all()
    await erasure.in_batches(partial(_erase_addressed, erasure), addressed)
    if personal := [address for address in erasure.addresses if address not in erasure.in_all_mail]:
        await erasure.in_batches(partial(_erase_bodies, erasure), await bodies_naming(personal))
    if erasure.in_all_mail:
        await erasure.in_batches(partial(_blank_bodies, erasure), await bodies_naming(erasure.in_all_mail))


async def blank_subjects(erasure: Erasure) -> None:
    def blanked(subject: bytes) -> bytes:
        return str(erasure.blanker.in_words.blanked(subject.decode())).encode()

    erasure.counts["labels"] += len(await erasure.rewrite(SUBJECTS, blanked))


async def sweep_files(erasure: Erasure) -> None:
    more = True
    while more:
        async with erasure.database.transaction() as connection:
            _, more = await delete_expired_uploads(connection, _UPLOADS_AT_ONCE)
    attachments = AttachmentStore(erasure.runtime)
    try:
        while await attachments.sweep():
            pass
    finally:
        await attachments.close()


async def _erase_addressed(erasure: Erasure, connection: AsyncConnection, ids: Sequence[int]) -> None:
    """Deletes mail that is only to the person, and takes them out of mail that is also to others."""

    def others(mailboxes: Sequence[Mailbox]) -> tuple[Mailbox, ...]:
        return tuple(mailbox for mailbox in mailboxes if address_key(mailbox.address) not in erasure.keys)

    finished: dict[int, bool] = dict((await connection.execute(_LOCK, {"ids": ids})).all())
    values = {"ids": list(finished), "keys": list(erasure.keys)}
    shared = (await connection.scalars(_SHARED, values)).all()
    own = sorted(finished.keys() - shared)
    cancelled = await cancel_if_waiting(connection, own)
    await StatusEvents().emit_for_messages(connection, EventType.EMAIL_CANCELLED, cancelled)
    await expire_uploads_of(connection, own)
    await delete_deliveries(connection, own)
    unfinished, sealer = [id for id in shared if not finished[id]], ContentSealer(erasure.keyring)
    await connection.execute(_ANONYMISE, values | {"ids": shared, "unfinished": unfinished})
    for id in unfinished:
        content = sealer.open((await connection.execute(_CONTENT, {"id": id})).scalar_one(), id)
        to, cc = others(content.to), others(content.cc)
        if (to, cc) != (content.to, content.cc):
            content = with_recipients_shown(replace(content, to=to, cc=cc))
        content = replace(content, bcc=others(content.bcc))
        await connection.execute(_REPLACE_CONTENT, {"id": id, "sealed": sealer.seal(content, id)})
    await _delete_or_expire_bodies(erasure, connection, {id: finished[id] for id in shared})
    erasure.counts.update(messages=len(own), shared_messages=len(shared))


async def _erase_bodies(erasure: Erasure, connection: AsyncConnection, ids: Sequence[int]) -> None:
    finished: dict[int, bool] = dict((await connection.execute(_LOCK, {"ids": ids})).all())
    await _delete_or_expire_bodies(erasure, connection, finished)
    erasure.counts.update(other_bodies=sum(finished.values()))


async def _blank_bodies(erasure: Erasure, connection: AsyncConnection, ids: Sequence[int]) -> None:
    """Blanks an address that is in everybody's mail, where deleting each body that names it would leave none."""
    mentions, senders = Mentions(erasure.in_all_mail), set(map(address_key, erasure.senders))
    sealer = ContentSealer(erasure.keyring)
    for id, finished in (await connection.execute(_LOCK, {"ids": ids})).all():
        if (sealed := await connection.scalar(_CONTENT, {"id": id})) is None:
            continue
        content = sealer.open(sealed, id)
        if (blanked := _blanked(content, mentions, senders)) == content:
            continue
        # A submitted mail's bytes cannot be blanked, because they are encoded and may be signed.
        if finished and content.mime is None:
            await connection.execute(_REPLACE_CONTENT, {"id": id, "sealed": sealer.seal(blanked, id)})
        else:
            await _delete_or_expire_bodies(erasure, connection, {id: finished})
        erasure.counts.update(other_bodies=int(finished))


async def _delete_or_expire_bodies(erasure: Erasure, connection: AsyncConnection, finished: dict[int, bool]) -> None:
    await expire_uploads_of(connection, finished)
    await delete_bodies(connection, [id for id in finished if finished[id]])
    unfinished = [id for id in finished if not finished[id]]
    await connection.execute(_SHORTEN_LIFE, {"ids": unfinished})
    erasure.still_to_send.update(unfinished)
