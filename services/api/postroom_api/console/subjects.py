"""Subjects for lists. SECURITY and classified mail has none outside its encrypted content."""

from collections.abc import Iterable

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.email.message import MessageSummary
from postroom_schema.tables.email import email_message


async def subjects_of(connection: AsyncConnection, messages: Iterable[MessageSummary]) -> dict[str, str | None]:
    listed = email_message.c.id.in_([int(message.id) for message in messages])
    rows = await connection.execute(select(email_message.c["id", "subject"]).where(listed))
    return {str(id): subject for id, subject in rows}
