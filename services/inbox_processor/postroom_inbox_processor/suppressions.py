"""Adds the suppressions that follow from new events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.inbound.bounces import bounce_suppression
from postroom_core.mime.bounces import BounceDiagnosis, classify_bounce, names_another_cause
from postroom_core.suppressions.blocklist import Blocklist, add_suppressions
from postroom_core.suppressions.preferences import record_choice
from postroom_core.suppressions.suppression import NewSuppression, Scope, SuppressionReason
from postroom_inbox_processor.events import Event

LISTED_NOTE = "The provider has this address on its own list."
_BOUNCES_READ = 20

_EARLIER_BOUNCES = text(f"""
    SELECT named.key, named.provider, detail
    FROM unnest(CAST(:keys AS text[]), CAST(:providers AS text[])) AS named (key, provider), LATERAL (
        SELECT detail FROM email_recipient JOIN email_event USING (message_id, position)
        WHERE address_key = named.key AND provider = named.provider AND type = 'BOUNCED' AND detail IS NOT NULL
        ORDER BY message_id DESC LIMIT {_BOUNCES_READ}
    ) AS earlier
""")
_WITHDRAW = text("""
    DELETE FROM suppression
    WHERE address_key = ANY (:keys) AND reason = 'HARD_BOUNCE' AND note = :note
      AND (address_key, source) IN (SELECT * FROM unnest(CAST(:keys AS text[]), CAST(:sources AS text[])))
""")
# A lift or a choice to subscribe is stored with `expires_at = created_at`. An opt-out that expired is not a choice.
_HAS_CHOSEN = text("""
    SELECT count(*) FROM suppression
    WHERE address_key = ANY (:keys) AND scope IN ('ALL', :scope) AND reason = 'UNSUBSCRIBE'
      AND (expires_at IS NULL OR expires_at = created_at)
""")


def _source(event: Event) -> str:
    return f"provider {event.entry.provider}"


async def apply_suppressions(connection: AsyncConnection, blocklist: Blocklist, events: Sequence[Event]) -> None:
    """The events must be stored already."""
    named = [(event.recipient.key, event) for event in events if event.recipient]
    earlier_bounces = await _earlier_bounces(connection, named)
    blocked = []
    for key, event in named:
        note = LISTED_NOTE if event.listed_as else event.detail
        if event.type is FeedbackType.COMPLAINED or event.listed_as is SuppressionReason.COMPLAINT:
            blocked.append(NewSuppression(key, Scope.ALL, SuppressionReason.COMPLAINT, _source(event), note))
        elif event.listed_as is SuppressionReason.HARD_BOUNCE:
            # The provider has listed it for one of these bounces, so they decide whether and how long to suppress.
            earlier = earlier_bounces[key, event.entry.provider]
            if BounceDiagnosis.OTHER_CAUSE not in earlier:
                cause = earlier.get(BounceDiagnosis.NO_DOMAIN)
                suppression = bounce_suppression(key, _source(event), cause, event.entry.received_at)
                blocked.append(replace(suppression, note=note))
        elif event.bounce is Bounce.HARD:
            blocked.append(bounce_suppression(key, _source(event), note, event.entry.received_at))
        elif event.type is FeedbackType.UNSUBSCRIBED or event.listed_as is SuppressionReason.UNSUBSCRIBE:
            await _opt_out(connection, blocklist, key, event)
    # The news that a provider has listed an address can arrive before the bounce that it was listed for.
    if soft := [(key, event) for key, event in named if event.bounce and names_another_cause(event.detail or "")]:
        values = {"keys": [key for key, _ in soft], "sources": [_source(event) for _, event in soft]}
        await connection.execute(_WITHDRAW, values | {"note": LISTED_NOTE})
    await add_suppressions(connection, blocked)


async def _earlier_bounces(
    connection: AsyncConnection, named: Sequence[tuple[str, Event]]
) -> dict[tuple[str, str | None], dict[BounceDiagnosis, str]]:
    """For each address that a provider lists as bounced, returns one of its earlier replies for each diagnosis."""
    earlier: dict[tuple[str, str | None], dict[BounceDiagnosis, str]] = defaultdict(dict)
    listed = {(key, event.entry.provider) for key, event in named if event.listed_as is SuppressionReason.HARD_BOUNCE}
    if listed:
        keys, providers = zip(*listed, strict=True)
        for key, provider, reply in await connection.execute(_EARLIER_BOUNCES, {"keys": keys, "providers": providers}):
            earlier[key, provider][classify_bounce("", reply)] = reply
    return earlier


async def _opt_out(connection: AsyncConnection, blocklist: Blocklist, key: str, event: Event) -> None:
    for category in event.opted_out_of:
        # A provider's list does not say when the person opted out, so any choice that they made here outranks it.
        if event.listed_as and await connection.scalar(
            _HAS_CHOSEN, {"keys": await blocklist.stored_keys(connection, key), "scope": category}
        ):
            continue
        await record_choice(
            connection, blocklist, key, category, subscribed=False, chosen_at=event.occurred_at, source=_source(event)
        )
