"""Operations on stored mail and on parked commands."""

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError
from postroom.messages import MessageStatus
from postroom.results import Result, ResultStatus
from postroom_core.access.audit import audit, audit_each
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin import parked as replaying
from postroom_core.admin.resend import resending
from postroom_core.email import actions
from postroom_core.email.content import ContentSealer, EmailContent
from postroom_core.email.filters import MessageFilter, find_message_ids
from postroom_core.email.lookup import get_message
from postroom_core.intake import parked
from postroom_core.runtime.resources import Runtime
from postroom_schema.tables.email import email_content

REPLAY_BATCH = 1000


async def read_body(runtime: Runtime, caller: Caller, message_id: int) -> EmailContent:
    caller.require(Permission.ADMIN, to="read a body")
    async with runtime.database.transaction() as connection:
        await get_message(connection, message_id)
        sealed = await connection.scalar(select(email_content.c.sealed).filter_by(message_id=message_id))
        if sealed is None:
            raise ConflictError(f"the content of message {message_id} has been deleted")
        await audit(connection, caller.actor, "message.read_body", message_id)
        return ContentSealer(runtime.keyring).open(sealed, message_id)


async def resend(runtime: Runtime, caller: Caller, message_id: int) -> Result:
    caller.require(Permission.MANAGE, to="resend mail")
    async with resending(runtime, message_id) as (connection, result):
        if result.status is not ResultStatus.DUPLICATE:
            await audit(connection, caller.actor, "message.resend", message_id, {"copy": result.message_id})
    return result


async def cancel(runtime: Runtime, caller: Caller, message_id: int) -> None:
    caller.require(Permission.MANAGE, to="cancel mail")
    async with runtime.database.transaction() as connection:
        await actions.cancel(connection, message_id)
        await audit(connection, caller.actor, "message.cancel", message_id)


async def send_now(runtime: Runtime, caller: Caller, message_id: int) -> None:
    caller.require(Permission.MANAGE, to="hurry mail")
    async with runtime.database.transaction() as connection:
        await actions.send_now(connection, runtime.keyring, message_id)
        await audit(connection, caller.actor, "message.send_now", message_id)


async def replay_dead_letters(runtime: Runtime, caller: Caller, ids: Collection[int]) -> list[int]:
    """Returns those that were dead letters, had not been resent, and still had their content."""
    caller.require(Permission.MANAGE, to="replay dead letters")
    ordered, replayed = sorted(set(ids)), []
    for start in range(0, len(ordered), REPLAY_BATCH):
        async with runtime.database.transaction() as connection:
            replayed += await _replay(connection, caller, ordered[start : start + REPLAY_BATCH])
    return replayed


async def replay_matching(runtime: Runtime, caller: Caller, wanted: MessageFilter) -> int:
    """Replays every dead letter that matches, each at most once even if it dies again meanwhile. Returns how many."""
    caller.require(Permission.MANAGE, to="replay dead letters")
    dead = replace(wanted, status=MessageStatus.DEAD_LETTER)
    count, before = 0, None
    while True:
        async with runtime.database.transaction() as connection:
            page = await find_message_ids(connection, dead, before=before, limit=REPLAY_BATCH)
            if not page:
                return count
            count, before = count + len(await _replay(connection, caller, page)), page[-1]


async def _replay(connection: AsyncConnection, caller: Caller, ids: list[int]) -> list[int]:
    replayed = await actions.replay_dead_letters(connection, ids)
    await audit_each(connection, caller.actor, "message.replay", replayed)
    return replayed


async def replay_parked(runtime: Runtime, caller: Caller, parked_id: int) -> Result:
    caller.require(Permission.MANAGE, to="replay a parked command")
    # Intake commits by itself, so the entry goes first: a try may be on record that failed, but no success is missing.
    async with runtime.database.transaction() as connection:
        await parked.load_parked(connection, runtime.keyring, parked_id)
        await audit(connection, caller.actor, "parked.replay", parked_id)
    return await replaying.replay_parked(runtime, parked_id)


async def discard_parked(runtime: Runtime, caller: Caller, parked_id: int) -> None:
    caller.require(Permission.MANAGE, to="discard a parked command")
    async with runtime.database.transaction() as connection:
        await parked.forget_parked(connection, parked_id)
        await audit(connection, caller.actor, "parked.discard", parked_id)
