"""Adds the suppressions that follow from new events."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.inbound.bounces import bounce_suppression
from postroom_core.mime.bounces import BounceDiagnosis, classify_bounce, names_another_cause
from postroom_core.suppressions.blocklist import Blocklist, add_suppressions
from postroom_core.suppressions.preferences import record_choice
from postroom_core.suppressions.suppression import NewSuppression, Scope, SuppressionReason
from postroom_core.suppressions.tenancy import ADDRESS, OF_ADDRESSES, hold_tenants
from postroom_core.tenants.scope import scoped_key
from postroom_inbox_processor.events import Event
from postroom_inbox_processor.matcher import Evidence, tenants_sent_for
from postroom_schema.tables.suppressions import IN_FORCE

LISTED_NOTE = "The provider has this address on its own list."
# The recipient's own address still exists, and works again as soon as its owner corrects where it forwards to.
DEAD_FORWARD_LIFETIME = timedelta(days=7)
_BOUNCES_READ = 20
_WISHES = (SuppressionReason.COMPLAINT, SuppressionReason.UNSUBSCRIBE)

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
_REPORTED_WISHES = text(f"""
    SELECT {ADDRESS}, source FROM suppression
    WHERE {OF_ADDRESSES} AND reason IN ('COMPLAINT', 'UNSUBSCRIBE') AND {IN_FORCE}
""")
# A lift or a choice to subscribe is stored with `expires_at = created_at`. An opt-out that expired is not a choice.
_HAS_CHOSEN = text("""
    SELECT count(*) FROM suppression
    WHERE address_key = ANY (:keys) AND scope IN ('ALL', :scope) AND reason = 'UNSUBSCRIBE'
      AND (expires_at IS NULL OR expires_at = created_at)
""")


def _source(event: Event) -> str:
    return f"provider {event.entry.provider}"


def _is_wish(event: Event) -> bool:
    return event.type in (FeedbackType.COMPLAINED, FeedbackType.UNSUBSCRIBED) or event.listed_as in _WISHES


async def apply_suppressions(connection: AsyncConnection, blocklist: Blocklist, events: Sequence[Event]) -> None:
    """The events must be stored already."""
    proven = [(one.recipient.key, one) for one in events if one.recipient and one.evidence.suppresses]
    named = await _without_other_tenants_listings(connection, proven)
    tenants = await hold_tenants(connection, {event.tenant for _, event in named if event.tenant and _is_wish(event)})
    earlier_bounces = await _earlier_bounces(connection, named)
    blocked = []
    for key, event in named:
        note = LISTED_NOTE if event.listed_as else event.detail
        if _is_wish(event):
            if not event.tenant or event.tenant not in tenants:
                continue
            if event.type is FeedbackType.COMPLAINED or event.listed_as is SuppressionReason.COMPLAINT:
                own = scoped_key(event.tenant, key)
                blocked.append(NewSuppression(own, Scope.ALL, SuppressionReason.COMPLAINT, _source(event), note))
            else:
                await _opt_out(connection, blocklist, event.tenant, key, event)
        elif event.listed_as is SuppressionReason.HARD_BOUNCE:
            # The provider has listed it for one of these bounces, so they decide whether and how long to suppress.
            earlier = earlier_bounces[key, event.entry.provider]
            if BounceDiagnosis.OTHER_CAUSE not in earlier:
                cause = earlier.get(BounceDiagnosis.NO_DOMAIN)
                suppression = bounce_suppression(key, _source(event), cause, event.entry.received_at)
                blocked.append(replace(suppression, note=note))
        elif event.bounce is Bounce.HARD:
            suppression = bounce_suppression(key, _source(event), note, event.entry.received_at)
            if event.evidence is Evidence.FORWARDED:
                suppression = replace(suppression, expires_at=event.entry.received_at + DEAD_FORWARD_LIFETIME)
            blocked.append(suppression)
    # The news that a provider has listed an address can arrive before the bounce that it was listed for.
    if soft := [(key, event) for key, event in named if event.bounce and names_another_cause(event.detail or "")]:
        values = {"keys": [key for key, _ in soft], "sources": [_source(event) for _, event in soft]}
        await connection.execute(_WITHDRAW, values | {"note": LISTED_NOTE})
    await add_suppressions(connection, blocked)


async def _without_other_tenants_listings(
    connection: AsyncConnection, named: Sequence[tuple[str, Event]]
) -> list[tuple[str, Event]]:
    """A provider has one list for all tenants, so it drops one tenant's mail for what the person told another.

    Where it has had several tenants' mail for the address, its list therefore proves no opt-out or complaint. Nor does
    it prove a dead address if the provider has reported either, since not every vendor tells them from bounces.
    """
    listed = {(event.entry.provider, key) for key, event in named if event.listed_as}
    of_several = {one for one, tenant in (await tenants_sent_for(connection, listed)).items() if tenant is None}
    if not of_several:
        return list(named)
    wishes = set(map(tuple, await connection.execute(_REPORTED_WISHES, {"keys": [key for _, key in of_several]})))

    def is_doubtful(key: str, event: Event) -> bool:
        is_shared_list = event.listed_as is not None and (event.entry.provider, key) in of_several
        return is_shared_list and (event.listed_as in _WISHES or (key, _source(event)) in wishes)

    return [(key, event) for key, event in named if not is_doubtful(key, event)]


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


async def _opt_out(connection: AsyncConnection, blocklist: Blocklist, tenant: str, key: str, event: Event) -> None:
    for category in event.opted_out_of:
        # A provider's list does not say when the person opted out, so any choice that they made here outranks it.
        if event.listed_as and await connection.scalar(
            _HAS_CHOSEN, {"keys": await blocklist.possible_keys(connection, key, tenant), "scope": category}
        ):
            continue
        await record_choice(
            connection,
            blocklist,
            key,
            category,
            tenant=tenant,
            subscribed=False,
            chosen_at=event.occurred_at,
            source=_source(event),
        )
