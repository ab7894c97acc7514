"""What an erasure does to mail. Nobody else loses a mail through it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.attachments.store import AttachmentStore
from postroom_core.delivery.transitions import cancel_if_waiting
from postroom_core.email.content import ContentSealer, EmailContent
from postroom_core.events.status import StatusEvents
from postroom_core.events.types import EventType
from postroom_core.runtime.addresses import Mailbox, address_key
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.deletion import delete_bodies, delete_deliveries
from postroom_core.storage.mentions import ERASED_ADDRESS, Mentions

_ADDRESSED = text("SELECT DISTINCT message_id FROM email_recipient WHERE address_key = ANY (:keys) ORDER BY 1")
_LOCK = text("SELECT id, finished_at IS NOT NULL FROM delivery WHERE id = ANY (:ids) ORDER BY id FOR UPDATE")
_SHARED = text(f"""
    SELECT DISTINCT message_id FROM email_recipient
    WHERE message_id = ANY (:ids) AND address_key <> ALL (:keys) AND address_key <> '{ERASED_ADDRESS}'
""")
# The row stays, as attempts and events count recipients by position.
_UNNAME = text(f"""
    WITH unnamed AS (
        UPDATE email_recipient
        SET address = '{ERASED_ADDRESS}', address_key = '{ERASED_ADDRESS}', reason = 'erased',
            status = CASE WHEN message_id = ANY (:unfinished) AND coalesce(status, 'FAILED') = 'FAILED'
                          THEN 'SUPPRESSED' ELSE status END
        WHERE message_id = ANY (:ids) AND address_key = ANY (:keys)
        RETURNING message_id, position
    ), untitled AS (
        UPDATE email_message SET subject = NULL WHERE id = ANY (:ids)
    )
    DELETE FROM email_event WHERE message_id = ANY (:ids) AND (message_id, position) IN (TABLE unnamed)
""")
_CONTENT = text("SELECT sealed FROM email_content WHERE message_id = :id FOR NO KEY UPDATE")
_REPLACE_CONTENT = text("UPDATE email_content SET sealed = :sealed WHERE message_id = :id")
_SHORTEN_LIFE = text("UPDATE email_content SET short_lived = true WHERE message_id = ANY (:ids)")


def _blanked(content: EmailContent, mentions: Mentions, senders: Collection[str]) -> EmailContent:
    """`senders` are the keys of addresses that a provider sends from. Mail from them stays from them."""

    def others(mailboxes: Sequence[Mailbox], sparing: Collection[str] = ()) -> tuple[Mailbox, ...]:
        return tuple(
            one if address_key(one.address) in sparing else replace(one, name=mentions.blanked(one.name))
            for one in mailboxes
            if address_key(one.address) in sparing or not mentions.is_whole(one.address)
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


class MailEraser:
    def __init__(self, runtime: Runtime, attachments: AttachmentStore, keys: Collection[str]) -> None:
        self._sealer = ContentSealer(runtime.keyring)
        self._attachments = attachments
        self._keys = list(keys)
        self._status_events = StatusEvents()
        self.counts: Counter[str] = Counter()
        self.still_to_send: set[int] = set()
        """Mail to others, whose body names the person or was written for them too."""

    async def addressed(self, connection: AsyncConnection) -> Sequence[int]:
        return (await connection.scalars(_ADDRESSED, {"keys": self._keys})).all()

    async def erase_addressed(self, connection: AsyncConnection, ids: Sequence[int]) -> None:
        """Mail to them alone is deleted. From mail to others too they are taken out."""
        finished: dict[int, bool] = dict((await connection.execute(_LOCK, {"ids": ids})).all())
        values = {"ids": list(finished), "keys": self._keys}
        shared = (await connection.scalars(_SHARED, values)).all()
        own = sorted(finished.keys() - shared)
        subscribers = await self._status_events.subscribers(connection)
        await subscribers.emit_for_messages(
            connection, EventType.EMAIL_CANCELLED, await cancel_if_waiting(connection, own)
        )
        await delete_deliveries(connection, own)
        unfinished = [id for id in shared if not finished[id]]
        await connection.execute(_UNNAME, values | {"ids": shared, "unfinished": unfinished})
        for id in unfinished:
            await self._take_out_of_headers(connection, id)
        await self._end_bodies(connection, {id: finished[id] for id in shared})
        self.counts.update(messages=len(own), shared_messages=len(shared))

    async def erase_bodies(self, connection: AsyncConnection, ids: Sequence[int]) -> None:
        finished: dict[int, bool] = dict((await connection.execute(_LOCK, {"ids": ids})).all())
        await self._end_bodies(connection, finished)
        self.counts.update(other_bodies=sum(finished.values()))

    async def blank_bodies(
        self, mentions: Mentions, senders: Collection[str], connection: AsyncConnection, ids: Sequence[int]
    ) -> None:
        """For an address that stands in everybody's mail, where deleting each body that names it would leave none."""
        for id, finished in (await connection.execute(_LOCK, {"ids": ids})).all():
            if (sealed := await connection.scalar(_CONTENT, {"id": id})) is None:
                continue
            content = self._sealer.open(sealed, id)
            if (blanked := _blanked(content, mentions, senders)) == content:
                continue
            if finished:
                await connection.execute(_REPLACE_CONTENT, {"id": id, "sealed": self._sealer.seal(blanked, id)})
                self.counts.update(other_bodies=1)
            else:
                await self._end_bodies(connection, {id: False})

    async def _end_bodies(self, connection: AsyncConnection, finished: dict[int, bool]) -> None:
        await delete_bodies(self._attachments, connection, [id for id in finished if finished[id]])
        unfinished = [id for id in finished if not finished[id]]
        await connection.execute(_SHORTEN_LIFE, {"ids": unfinished})
        self.still_to_send.update(unfinished)

    async def _take_out_of_headers(self, connection: AsyncConnection, id: int) -> None:
        def others(mailboxes: Sequence[Mailbox]) -> tuple[Mailbox, ...]:
            return tuple(mailbox for mailbox in mailboxes if address_key(mailbox.address) not in self._keys)

        content = self._sealer.open((await connection.execute(_CONTENT, {"id": id})).scalar_one(), id)
        content = replace(content, to=others(content.to), cc=others(content.cc), bcc=others(content.bcc))
        await connection.execute(_REPLACE_CONTENT, {"id": id, "sealed": self._sealer.seal(content, id)})
