"""Sends a finished message again as a new message, unless that could make the mail arrive twice by accident."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from sqlalchemy import func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError
from postroom.results import Result, ResultStatus
from postroom_core.delivery.model import State
from postroom_core.delivery.transitions import lock_states
from postroom_core.email.answers import link_copy
from postroom_core.email.creator import MessageCreator
from postroom_core.email.search import get_message
from postroom_core.runtime.resources import Runtime
from postroom_core.tenants.directory import require_tenant
from postroom_schema.tables.delivery import delivery
from postroom_schema.tables.email import email_message

# A second request within this time is treated as a repeat of the first, such as a double click or a retry.
REPEAT_WITHIN = timedelta(seconds=60)
_UNFINISHED = (State.WAITING, State.SENDING)
# The copy of a notification's mail is for the same user and topic.
_LINK_COPY = text("""
    INSERT INTO notification_mail (message_id, user_id, topic)
    SELECT :copy, user_id, topic FROM notification_mail WHERE message_id = :original
""")


@asynccontextmanager
async def resend_message(runtime: Runtime, message_id: int) -> AsyncIterator[tuple[AsyncConnection, Result]]:
    """Store a copy under a new id and Message-ID. The caller's block runs in the same transaction.

    The result is DUPLICATE, and nothing is stored, if the latest copy is still on its way or has only just been sent.
    """
    creator = MessageCreator(runtime)
    try:
        async with runtime.database.autocommit() as connection:
            if (message := await get_message(connection, message_id)).finished_at is None:
                raise ConflictError(f"message {message_id} is still {message.status}; a copy now could arrive twice")
            copy = await creator.draft_copy(connection, message_id)
        await creator.stage([copy])
        async with runtime.database.transaction() as connection:
            await require_tenant(connection, copy.row.tenant)
            if (await lock_states(connection, [message_id])).get(message_id) in _UNFINISHED:
                raise ConflictError(f"message {message_id} has just been replayed; a copy now could arrive twice")
            duplicate = await _recent_copy(connection, message_id)
            if not duplicate:
                await creator.store(connection, [copy])
                await connection.execute(_LINK_COPY, {"original": message_id, "copy": copy.id})
                await link_copy(connection, message_id, copy.id)
            yield connection, duplicate or copy.result
        if duplicate:
            await creator.discard([copy])
    finally:
        await creator.close()


async def _recent_copy(connection: AsyncConnection, message_id: int) -> Result | None:
    recent = (delivery.c.created_at > func.now() - REPEAT_WITHIN).label("recent")
    copies = select(email_message.c.id, email_message.c.rfc_message_id, delivery.c.state, recent).join(delivery)
    latest = copies.where(email_message.c.resent_from == message_id).order_by(email_message.c.id.desc()).limit(1)
    copy = (await connection.execute(latest)).one_or_none()
    if copy is None:
        return None
    if copy.state == State.DEAD_LETTER:
        # If we made a second copy, this one could still be replayed, and both would arrive.
        raise ConflictError(f"message {message_id} was resent as {copy.id}, which is a dead letter; replay that one")
    if copy.state in _UNFINISHED or (copy.state == State.SENT and copy.recent):
        return Result(status=ResultStatus.DUPLICATE, message_id=str(copy.id), rfc_message_id=copy.rfc_message_id)
    return None
