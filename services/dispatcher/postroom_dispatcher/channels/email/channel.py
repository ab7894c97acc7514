"""Prepares, sends and records mail."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category
from postroom_core.config.changes import Snapshot
from postroom_core.delivery.channel import Channel, DeliveryResult, Destination, Finish, Postpone
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.states import State
from postroom_core.delivery.transitions import confirm_if_attempted
from postroom_core.email.provider import Provider
from postroom_core.email.provider_store import EMAIL_CHANNEL, load_providers
from postroom_core.email.routing import destinations_of, read_carriers
from postroom_core.events.status import StatusEvent, StatusEvents
from postroom_core.events.types import EventType
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions.blocklist import Blocklist
from postroom_dispatcher.channels.email.bounces import RecipientBounce, mark_bounced, record_bounces
from postroom_dispatcher.channels.email.loader import Loader
from postroom_dispatcher.channels.email.prepared_mail import PreparedMail, RecipientUpdate
from postroom_dispatcher.channels.email.transport_pool import TransportPool

_EVENTS = {
    State.SENT: EventType.EMAIL_SENT,
    State.DEAD_LETTER: EventType.EMAIL_DEAD_LETTER,
    State.SUPPRESSED: EventType.EMAIL_SUPPRESSED,
    State.EXPIRED: EventType.EMAIL_EXPIRED,
}
_NOBODY_LEFT = (State.SENT, State.SUPPRESSED)

# Only where nothing is known yet: a webhook may have told of a delivery or a bounce already.
_UPDATE_RECIPIENTS = text("""
    UPDATE email_recipient AS recipient SET status = new.status, reason = new.reason
    FROM unnest(CAST(:message_id AS bigint[]), CAST(:position AS int[]), CAST(:status AS text[]),
                CAST(:reason AS text[])) AS new (message_id, position, status, reason)
    WHERE recipient.message_id = ANY (:message_id) AND recipient.message_id = new.message_id
      AND recipient.position = new.position AND recipient.status IS NULL
""")
_STILL_OWED = text("""
    SELECT message_id, position, address, category FROM email_recipient JOIN email_message ON id = message_id
    WHERE message_id = ANY (:ids) AND status IS NULL
""")
# One that an operator has resent stays as it is, or it would arrive twice.
_REVIVE = text("""
    WITH revived AS (
        SELECT message_id FROM email_content
        WHERE message_id = ANY (:ids) AND message_id <> ALL (ARRAY(
            SELECT resent_from FROM email_message WHERE id > :first AND resent_from = ANY (:ids)
        ))
        FOR KEY SHARE
    ), owed_again AS (
        UPDATE email_recipient SET status = NULL, reason = NULL
        WHERE message_id = ANY (ARRAY(SELECT message_id FROM revived)) AND status = 'FAILED'
    )
    SELECT message_id FROM revived
""")


class EmailChannel(Channel[PreparedMail]):
    name = EMAIL_CHANNEL
    prepares_ahead = True

    def __init__(self, runtime: Runtime) -> None:
        self._snapshot = Snapshot(self._load_destinations)
        self._providers: Mapping[str, Provider] = {}
        self._tells_of_sent = True
        self._loader = Loader(runtime)
        self._transports = TransportPool(runtime.credentials)
        self._blocklist = Blocklist(runtime)
        self._status_events = StatusEvents()

    async def _load_destinations(self, connection: AsyncConnection) -> dict[str, Destination]:
        self._providers = (await load_providers(connection)).by_name
        self._tells_of_sent = (await self._status_events.subscribers(connection)).want(EventType.EMAIL_SENT)
        return destinations_of(self._providers)

    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        return await self._snapshot.current(connection)

    async def carriers(self, connection: AsyncConnection, ids: Collection[int]) -> Mapping[int, Collection[str]]:
        return await read_carriers(connection, self._providers, ids)

    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, PreparedMail | Finish | Postpone]:
        return await self._loader.load(connection, ids, self._providers[destination])

    async def prepare_ahead(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, PreparedMail]:
        loaded = await self._loader.load(connection, ids, self._providers[destination], only_small=True)
        return {id: parcel for id, parcel in loaded.items() if isinstance(parcel, PreparedMail)}

    def recipient_count(self, parcel: PreparedMail) -> int:
        return len(parcel.mail.recipients)

    def records_success(self, parcel: PreparedMail, outcome: Outcome) -> bool:
        return self._tells_of_sent or bool(parcel.dropped or outcome.recipients)

    async def send(self, parcel: PreparedMail) -> Outcome:
        return parcel.interpret(await self._transports.send(parcel.provider, parcel.mail))

    async def record(self, connection: AsyncConnection, settled: Sequence[DeliveryResult[PreparedMail]]) -> None:
        updates: list[RecipientUpdate] = []
        entered: dict[State, list[int]] = defaultdict(list)
        bounces: list[RecipientBounce] = []
        bounced: list[int] = []
        for one in settled:
            state = one.state
            if one.parcel and one.outcome:
                # A provider's event may have marked it sent first; this attempt still knows who got it.
                current = state is not None or one.outcome.verdict is Verdict.ACCEPTED
                updates += one.parcel.updates(one.outcome, current=current, finished=state is State.SENT)
                bounces += one.parcel.bounces(one.outcome)
                if state and one.outcome.verdict is Verdict.BAD_RECIPIENT:
                    if not one.parcel.partly_sent:
                        bounced.append(one.id)
                        continue
                    # The last recipients that were owed have been refused, and others got it earlier.
                    await confirm_if_attempted(connection, [one.id])
                    state = State.SENT
            if state in _EVENTS:
                entered[state].append(one.id)
        if unattempted := {one.id: one.reason for one in settled if one.outcome is None and one.state in _NOBODY_LEFT}:
            updates += await self._dropped_recipients(connection, unattempted)
        if updates:
            await connection.execute(
                _UPDATE_RECIPIENTS, dict(zip(RecipientUpdate._fields, zip(*updates, strict=True), strict=True))
            )
        await mark_bounced(connection, bounced)
        subscribers = await self._status_events.subscribers(connection)
        for state, ids in entered.items():
            await subscribers.emit_for_messages(connection, _EVENTS[state], ids)
        await record_bounces(connection, bounces, subscribers)

    async def _dropped_recipients(
        self, connection: AsyncConnection, reasons: Mapping[int, str | None]
    ) -> list[RecipientUpdate]:
        rows = (await connection.execute(_STILL_OWED, {"ids": list(reasons)})).all()
        blocked = await self._blocklist.look_up(connection, [row.address for row in rows])
        return [
            RecipientUpdate(
                id,
                position,
                "SUPPRESSED",
                reasons[id] or self._loader.why_dropped(address, Category(category), blocked),
            )
            for id, position, address, category in rows
        ]

    async def revive(self, connection: AsyncConnection, ids: Sequence[int]) -> Collection[int]:
        return (await connection.scalars(_REVIVE, {"ids": ids, "first": min(ids)})).all()

    async def health_changed(self, connection: AsyncConnection, destination: str, healthy: bool) -> None:
        event_type = EventType.PROVIDER_RECOVERED if healthy else EventType.PROVIDER_UNHEALTHY
        subscribers = await self._status_events.subscribers(connection)
        await subscribers.emit(connection, [StatusEvent(event_type, {"provider": destination})])

    async def close(self) -> None:
        await self._transports.close()
        await self._loader.close()
