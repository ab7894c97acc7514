"""Which user and topic a mail in the outbox is for, when a notification or a digest has caused it."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.messages import MessageSummary
from postroom_core.access.callers import Caller
from postroom_core.access.producers import load_producers
from postroom_core.notifications.decisions import Decision, DecisionCode
from postroom_core.notifications.ownership import DirectoryWriter
from postroom_core.runtime.addresses import mask_address

M = TypeVar("M", bound=MessageSummary)

_LINK = text("""
    INSERT INTO notification_mail (message_id, user_id, topic)
    SELECT * FROM unnest(CAST(:ids AS bigint[]), CAST(:users AS text[]), CAST(:topics AS text[]))
""")
_LINK_COPY = text("""
    INSERT INTO notification_mail (message_id, user_id, topic)
    SELECT :copy, user_id, topic FROM notification_mail WHERE message_id = :original
""")
_OWNERS = text("""
    SELECT message_id, user_id IS NULL, owner FROM notification_mail LEFT JOIN notification_user USING (user_id)
    WHERE message_id = ANY (:ids)
""")


async def link_mail(connection: AsyncConnection, decided: Iterable[tuple[str, str, Decision]]) -> None:
    """Takes a user id, a topic and the decision on the email channel, once its mail has been stored."""
    links = [
        (id, user_id, topic)
        for user_id, topic, decision in decided
        if decision.ruling is not DecisionCode.DIGEST
        for id in decision.ids
    ]
    if links:
        await connection.execute(_LINK, dict(zip(("ids", "users", "topics"), zip(*links, strict=True), strict=True)))


async def link_copy(connection: AsyncConnection, original_id: int, copy_id: int) -> None:
    """A mail that is resent is for the same user and topic."""
    await connection.execute(_LINK_COPY, {"original": original_id, "copy": copy_id})


async def mask_foreign_addresses(connection: AsyncConnection, caller: Caller, messages: Sequence[M]) -> list[M]:
    """Any producer may notify any user. Its own mail must not then tell it the address that another has stored."""
    if caller.only_producer is None:
        return list(messages)
    rows = (await connection.execute(_OWNERS, {"ids": [int(message.id) for message in messages]})).all()
    if not rows:
        return list(messages)
    writer = DirectoryWriter.of(await load_producers(connection), caller.name)
    foreign = {str(id) for id, erased, owner in rows if erased or not writer.may_write(owner)}
    return [_masked(message) if message.id in foreign else message for message in messages]


def _masked(message: M) -> M:
    recipients = [one.model_copy(update={"address": mask_address(one.address)}) for one in message.recipients]
    return message.model_copy(update={"recipients": recipients})
