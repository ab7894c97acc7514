"""Finds a conversation: sent mail, the replies to it, the answers to those, and so on, in both directions."""

from typing import NamedTuple

from sqlalchemy import select, union_all
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.inbound import InboundStatus
from postroom_core.access.visibility import Visibility
from postroom_core.inbound.search import visible_inbound
from postroom_schema.tables.email import email_message
from postroom_schema.tables.inbound import email_answer, inbound_message

MAX_MAILS = 50

_sent, _received, _answer = email_message.c, inbound_message.c, email_answer.c


class ConversationIds(NamedTuple):
    ids: list[int]
    """Oldest first. Sent and received mail take their ids from one sequence, so no id stands for both."""
    is_cut: bool


async def find_conversation(connection: AsyncConnection, visible: Visibility, start: int) -> ConversationIds:
    """Returns the mail nearest to `start`, which may be sent or received. It does not pass through hidden mail."""
    found, latest = [start], [start]
    while latest and len(found) <= MAX_MAILS:
        latest = await _neighbours(connection, visible, latest, found)
        found += latest
    return ConversationIds(sorted(found[:MAX_MAILS]), len(found) > MAX_MAILS)


async def _neighbours(connection: AsyncConnection, visible: Visibility, of: list[int], known: list[int]) -> list[int]:
    next_sent = union_all(
        select(_received.message_id).where(_received.id.in_(of)),
        select(_answer.message_id).where(_answer.inbound_id.in_(of)),
    )
    next_received = union_all(
        select(_answer.inbound_id).where(_answer.message_id.in_(of)),
        select(_received.id).where(_received.message_id.in_(of)),
    )
    sent = select(_sent.id).where(
        _sent.id.in_(next_sent), _sent.id.not_in(known), *visible.conditions(_sent.tenant, _sent.producer)
    )
    received = select(_received.id).where(
        _received.id.in_(next_received), _received.id.not_in(known), *visible_inbound(visible)
    )
    # A flood of auto-replies must not crowd out what people wrote.
    routed_first = (_received.status != InboundStatus.ROUTED, _received.id)
    return [
        *await connection.scalars(sent.order_by(_sent.id).limit(MAX_MAILS)),
        *await connection.scalars(received.order_by(*routed_first).limit(MAX_MAILS)),
    ]
