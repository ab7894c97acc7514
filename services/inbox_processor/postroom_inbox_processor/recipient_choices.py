"""Applies the choices that recipients have made through their unsubscribe links."""

from contextlib import suppress

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import Refusal
from postroom_core.email.events import FeedbackType
from postroom_core.events.status import StatusEvent, StatusEvents
from postroom_core.events.types import EventType
from postroom_core.inbound.recipient_choices import CategoryChoice, ChannelChoice, read_choice
from postroom_core.notifications.directory import lock_users, users_with_address
from postroom_core.notifications.preferences import PreferenceChanges, TopicChoice, change_preferences
from postroom_core.notifications.unsubscribe_page import users_affected
from postroom_core.runtime.keyring import KeyRing
from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.preferences import record_choice
from postroom_core.suppressions.tenancy import hold_tenants
from postroom_inbox_processor.entry import Entry
from postroom_inbox_processor.events import Event, status_event_fields, store_events
from postroom_inbox_processor.matcher import load_messages

LINK_SOURCE = "unsubscribe link"
TENANT_DELETED = "for a tenant that has been deleted"

_SUPERSEDED = text("""
    SELECT EXISTS (
        SELECT FROM email_webhook_inbox AS own JOIN email_webhook_inbox AS later USING (content_hash)
        WHERE own.id = :id AND later.id > own.id AND later.provider IS NULL
    )
""")


async def apply_choice(
    connection: AsyncConnection, keyring: KeyRing, entry: Entry, blocklist: Blocklist, status_events: StatusEvents
) -> list[Event]:
    """Returns the new events."""
    entry.applied = 1
    # A choice is applied only once, because an operator may have changed the setting since.
    if entry.processed_before:
        return []
    choice = read_choice(entry.payload)
    if not await hold_tenants(connection, [choice.tenant]):
        entry.applied, entry.left_out[TENANT_DELETED] = 0, 1
        return []
    if isinstance(choice, ChannelChoice):
        await _apply_unless_superseded(connection, entry, choice)
        return []
    changed = await record_choice(
        connection,
        blocklist,
        choice.address,
        choice.category,
        tenant=choice.tenant,
        subscribed=choice.on,
        chosen_at=entry.received_at,
        source=LINK_SOURCE,
    )
    return await _record_event(connection, keyring, entry, choice, status_events) if changed else []


async def _apply_unless_superseded(connection: AsyncConnection, entry: Entry, choice: ChannelChoice) -> None:
    # The lock comes first, so that a later choice is either seen here or applied after this one.
    await lock_users(connection, await users_with_address(connection, frozenset([choice.tenant]), choice.address))
    if await connection.scalar(_SUPERSEDED, {"id": entry.id}):
        return
    changes = PreferenceChanges(topics={choice.topic: TopicChoice(channels={choice.channel: choice.on})})
    for user in await users_affected(connection, choice.tenant, choice.address, choice.topic):
        # The change is refused if the topic has been retired, or made mandatory, since the page was shown.
        with suppress(Refusal):
            await change_preferences(connection, user, changes)


async def _record_event(
    connection: AsyncConnection, keyring: KeyRing, entry: Entry, choice: CategoryChoice, status_events: StatusEvents
) -> list[Event]:
    message = (await load_messages(connection, keyring, [choice.message_id])).get(choice.message_id)
    recipient = next((one for one in message.recipients if one.key == choice.address), None) if message else None
    event = Event(
        identity=(entry.id,),
        entry=entry,
        type=FeedbackType.UNSUBSCRIBED,
        message=message if recipient else None,
        recipient=recipient,
        tenant=choice.tenant,
        occurred_at=entry.received_at,
        detail=choice.category,
    )
    type = EventType.EMAIL_RESUBSCRIBED if choice.on else EventType.EMAIL_UNSUBSCRIBED
    data = status_event_fields(event) | {"categories": [choice.category]}
    await status_events.emit(connection, [StatusEvent(type, data, choice.message_id, choice.tenant)])
    return [] if choice.on else await store_events(connection, [event])
