"""Tells subscribers of new events."""

from collections.abc import Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.email.events import FeedbackType
from postroom_core.events.status import StatusEvent, Subscribers, describe_messages
from postroom_core.events.types import EventType
from postroom_inbox_processor.event_rows import Event


def particulars(event: Event) -> dict[str, object]:
    recipient = event.recipient
    data: dict[str, object] = {
        "provider": event.entry.provider,
        "occurred_at": event.occurred_at,
        "recipient": recipient and {"kind": recipient.kind, "position": recipient.position},
    }
    if event.bounce:
        data["bounce"] = event.bounce
    if event.type is FeedbackType.UNSUBSCRIBED:
        data["categories"] = event.opted_out_of if recipient else []
    return data


async def announce(connection: AsyncConnection, events: Sequence[Event], subscribers: Subscribers) -> None:
    """An event that names no message has nothing to tell a subscriber."""
    wanted = [
        (type, event.message.id, event)
        for event in events
        if event.message and subscribers.want(type := EventType[f"EMAIL_{event.type}"])
    ]
    if wanted:
        described = await describe_messages(connection, {id for _, id, _ in wanted})
        await subscribers.emit(
            connection, [StatusEvent(type, described[id] | particulars(event)) for type, id, event in wanted]
        )
