"""Sends a finished message again, as a new one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category, Lane
from postroom.errors import ConflictError
from postroom.results import Reason, Result, ResultStatus
from postroom_core.attachments.store import AttachmentStore
from postroom_core.delivery import transitions
from postroom_core.delivery.routing import Candidate
from postroom_core.delivery.states import State
from postroom_core.email.content import ContentSealer
from postroom_core.email.outbox import MessageRow, NewMessage, RecipientRow, add_messages, mail_traits, rfc_message_id
from postroom_core.email.provider_store import EMAIL_CHANNEL, load_providers
from postroom_core.email.routing import carriers_of, read_provider_accounts
from postroom_core.email.search import get_message
from postroom_core.events.status import StatusEvents
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions.blocklist import Blocklist
from postroom_schema.tables.delivery import delivery
from postroom_schema.tables.email import email_content, email_message, email_recipient

# Within this time, a second request for a copy is taken for a repeat of the first: a key pressed twice, or a retry.
REPEAT_WITHIN = timedelta(seconds=60)
_UNFINISHED = (State.WAITING, State.SENDING)
_LINK_COPY = text("""
    INSERT INTO notification_mail (message_id, user_id, topic)
    SELECT :copy, user_id, topic FROM notification_mail WHERE message_id = :original
""")


@asynccontextmanager
async def resending(runtime: Runtime, message_id: int) -> AsyncIterator[tuple[AsyncConnection, Result]]:
    """Stores a copy under a new id and Message-ID. The block runs in the transaction that does.

    The result is DUPLICATE, and nothing is stored, if the latest copy is still on its way or has only just been sent.
    """
    attachments = AttachmentStore(runtime)
    try:
        async with runtime.database.autocommit() as connection:
            copy = await _copy(runtime, connection, attachments, message_id)
        staged = [await attachments.stage(copy.id, copy.attachments)] if copy.attachments else []
        async with runtime.database.transaction() as connection:
            if (await transitions.lock_states(connection, [message_id])).get(message_id) in _UNFINISHED:
                raise ConflictError(f"message {message_id} has just been replayed; a copy now could arrive twice")
            repeat = await _repeat(connection, message_id)
            if not repeat:
                await add_messages(connection, [copy], StatusEvents())
                await connection.execute(_LINK_COPY, {"original": message_id, "copy": copy.id})
                if staged:
                    await attachments.save(connection, staged)
            yield connection, repeat or copy.result
        if repeat and staged:
            await attachments.discard(staged)
    finally:
        await attachments.close()


async def _repeat(connection: AsyncConnection, message_id: int) -> Result | None:
    recent = (delivery.c.created_at > func.now() - REPEAT_WITHIN).label("recent")
    copies = select(email_message.c.id, email_message.c.rfc_message_id, delivery.c.state, recent).join(delivery)
    latest = copies.where(email_message.c.resent_from == message_id).order_by(email_message.c.id.desc()).limit(1)
    copy = (await connection.execute(latest)).one_or_none()
    if copy is None:
        return None
    if copy.state == State.DEAD_LETTER:
        # Beside a second copy it could still be replayed, and both would arrive.
        raise ConflictError(f"message {message_id} was resent as {copy.id}, which is a dead letter; replay that one")
    if copy.state in _UNFINISHED or (copy.state == State.SENT and copy.recent):
        return Result(status=ResultStatus.DUPLICATE, message_id=str(copy.id), rfc_message_id=copy.rfc_message_id)
    return None


async def _copy(
    runtime: Runtime, connection: AsyncConnection, attachments: AttachmentStore, message_id: int
) -> NewMessage:
    message = await get_message(connection, message_id)
    if message.finished_at is None:
        raise ConflictError(f"message {message_id} is still {message.status}; a copy now could arrive twice")
    stored = select(email_message, delivery.c.destination, email_content.c.sealed).join(delivery).join(email_content)
    original = (await connection.execute(stored.where(email_message.c.id == message_id))).mappings().one_or_none()
    if original is None:
        raise ConflictError(f"the content of message {message_id} has been deleted, so it cannot be sent again")
    (new_id,), now = await transitions.reserve_ids(connection, 1)
    sealer = ContentSealer(runtime.keyring)
    content = replace(sealer.open(original["sealed"], message_id), date=now)
    row = MessageRow(*(original[name] for name in MessageRow._fields))._replace(
        id=new_id,
        resent_from=message_id,
        idempotency_key=None,
        rfc_message_id=rfc_message_id(message.producer, None, content.sender.domain),
    )
    listed = select(email_recipient).filter_by(message_id=message_id).order_by(email_recipient.c.position)
    people = (await connection.execute(listed)).all()
    blocked = await Blocklist(runtime).look_up(connection, [person.address for person in people])
    recipients = [
        RecipientRow(new_id, p.position, p.kind, p.address, p.address_key, blocked.reason(p.address, message.category))
        for p in people
    ]
    reasons = [
        Reason(code="suppressed", field=f"recipients[{one.position}]", message=f"is suppressed: {one.reason}")
        for one in recipients
        if one.reason
    ]
    nobody_left = len(reasons) == len(recipients)
    files = (await attachments.load(connection, [message_id]))[message_id] if content.files else []
    new_delivery = transitions.NewDelivery(
        id=new_id,
        channel=EMAIL_CHANNEL,
        destination=await _provider_now(connection, original["destination"], row.sender, message.classified),
        lane=Lane.BULK if message.category is Category.MARKETING else Lane.URGENT,
        category=message.category,
        producer=message.producer,
        size=content.size_with(files),
        traits=mail_traits(row.sender, recipients),
        state=State.SUPPRESSED if nobody_left else State.WAITING,
    )
    status = ResultStatus.SUPPRESSED if nobody_left else ResultStatus.QUEUED
    result = Result(status=status, message_id=str(new_id), rfc_message_id=row.rfc_message_id, reasons=reasons)
    return NewMessage(new_delivery, row, recipients, sealer.seal(content, new_id), result, files)


async def _provider_now(connection: AsyncConnection, name: str, sender: str, classified: bool) -> str:
    """The message's own provider, unless nothing in its chain may carry the mail any more and the default's may."""
    providers = await load_providers(connection)
    accounts = await read_provider_accounts(connection, providers.by_name)
    carriers = carriers_of(providers.by_name, name, sender, classified)
    if accounts.carriers(Candidate(name, carriers=carriers)):
        return name
    if providers.default and (others := accounts.carriers(Candidate(providers.default.name, carriers=carriers))):
        return others[0].name
    raise ConflictError(f"provider {name} cannot take this mail any more, and no other provider may carry it")
