"""What an operator can do to a stored message."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import exists, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError
from postroom_core.delivery import transitions
from postroom_core.email.content import ContentSealer
from postroom_core.email.lookup import get_message
from postroom_core.events.status import StatusEvents
from postroom_core.events.types import EventType
from postroom_core.runtime.keyring import KeyRing
from postroom_schema.tables.email import email_content, email_message, email_recipient


async def cancel(connection: AsyncConnection, message_id: int) -> None:
    await get_message(connection, message_id)
    if not await cancel_waiting(connection, [message_id]):
        raise await _too_late(connection, message_id, "cancelled")


async def cancel_waiting(connection: AsyncConnection, ids: Sequence[int]) -> Sequence[int]:
    """Returns those that were still waiting. Each of them gets its event."""
    if cancelled := await transitions.cancel_if_waiting(connection, ids):
        subscribers = await StatusEvents().subscribers(connection)
        await subscribers.emit_for_messages(connection, EventType.EMAIL_CANCELLED, cancelled)
    return cancelled


async def send_now(connection: AsyncConnection, keyring: KeyRing, message_id: int) -> None:
    """Moves it to the front, and ends the wait for `send_after` or a retry. Rate limits and pauses still hold."""
    await get_message(connection, message_id)
    if not await transitions.hurry_if_waiting(connection, [message_id]):
        raise await _too_late(connection, message_id, "hurried")
    # Scheduled mail is dated for its `send_after`. No attempt can have seen a date that has yet to come.
    stored = select(email_content.c.sealed, func.now()).filter_by(message_id=message_id).with_for_update()
    sealed, now = (await connection.execute(stored)).one()
    sealer = ContentSealer(keyring)
    if (content := sealer.open(sealed, message_id)).date > now:
        redated = sealer.seal(replace(content, date=now), message_id)
        await connection.execute(update(email_content).filter_by(message_id=message_id).values(sealed=redated))


async def _too_late(connection: AsyncConnection, message_id: int, action: str) -> ConflictError:
    status = (await get_message(connection, message_id)).status
    return ConflictError(f"message {message_id} is {status}; only QUEUED and RETRY_WAIT mail can be {action}")


async def replay_dead_letters(connection: AsyncConnection, ids: Sequence[int]) -> list[int]:
    """The same messages, with the same Message-ID, get new attempts for the recipients that did not get them.

    Returns those that were dead letters, had not been resent, and still had their content.
    """
    # A resend holds the same lock, so the next statement sees the copy of any that has begun.
    await transitions.lock_states(connection, ids)
    resent = exists().where(email_message.c.resent_from == email_content.c.message_id)
    # Locked, or retention could delete a body between the two statements.
    stored = select(email_content.c.message_id).where(email_content.c.message_id.in_(ids), ~resent)
    whole = await connection.scalars(stored.with_for_update(read=True, key_share=True))
    reopened = await transitions.reopen_if_final(connection, whole.all())
    failed = (email_recipient.c.message_id.in_(reopened), email_recipient.c.status == "FAILED")
    await connection.execute(update(email_recipient).where(*failed).values(status=None, reason=None))
    return sorted(reopened)
