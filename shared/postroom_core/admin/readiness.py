"""Whether mail of each category could go out now, and if not, why."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category, Lane
from postroom.results import Reason, Refusal
from postroom_core.access.producer_quota import over_quota
from postroom_core.access.producers import load_producers
from postroom_core.delivery.channel import Destination
from postroom_core.delivery.health import PRODUCERS, Health, read_health
from postroom_core.delivery.priority import Priority, priority_of
from postroom_core.delivery.quota import DAY, MINUTE, Quota
from postroom_core.delivery.routing import AccountStates, Availability, Candidate
from postroom_core.delivery.waiting import DUE_LINES
from postroom_core.email.provider import Provider
from postroom_core.email.provider_store import EMAIL_CHANNEL, load_providers
from postroom_core.email.routing import carriers_of, read_provider_accounts
from postroom_core.email.validation import marketing_problems
from postroom_core.templates.brand_store import get_brand
from postroom_core.templates.rows import load_context

STALLED_SECONDS = 120

_OVERDUE = text(f"""
    WITH RECURSIVE {DUE_LINES}
    SELECT EXISTS (
        SELECT FROM line WHERE channel = :channel AND destination = :name
          AND due_at < now() - interval '{STALLED_SECONDS} seconds'
          AND (priority = {Priority.BULK:d}) = (:lane = 'bulk')
    ) AND NOT EXISTS (
        SELECT FROM destination_health WHERE channel = :channel AND name = :via
          AND greatest(last_success_at, last_failure_at) > now() - interval '{STALLED_SECONDS} seconds'
    )
""")


class Readiness(BaseModel, frozen=True):
    category: Category
    ready: bool
    provider: str | None = Field(description="The one that would carry it, which may be a fallback.")
    reasons: list[Reason] = Field(description="Why it would be refused, or would wait.")


async def read_readiness(
    connection: AsyncConnection,
    *,
    producer: str,
    has_public_url: bool,
    outages: Mapping[Lane, Sequence[Reason]],
    provider_name: str | None = None,
    brand_name: str | None = None,
) -> list[Readiness]:
    """For mail that names this provider and brand, or none. `outages` is what the broker knows of each lane."""
    providers = await load_providers(connection)
    own = providers.named(provider_name) if provider_name else providers.default
    brand = await get_brand(connection, brand_name) if brand_name else (await load_context(connection)).default_brand
    quota = (await load_producers(connection)).quota_of(producer)
    common = [
        over_quota(window) for window, left in (await quota.left(connection) if quota else {}).items() if not left
    ]
    if (await read_health(connection, PRODUCERS)).get(producer, Health()).paused:
        common.append(Reason(code="producer_paused", field=None, message="an operator has paused this producer"))
    accounts = await read_provider_accounts(connection, providers.by_name)
    answers = []
    for category in Category:
        lane = Lane.BULK if category is Category.MARKETING else Lane.URGENT
        reasons = [*marketing_problems(has_public_url, brand)] if category is Category.MARKETING else []
        via, holdups = None, []
        try:
            own = _usable(own)
            carriers = carriers_of(providers.by_name, own.name, own.default_sender.address, classified=False)
            mail = Candidate(own.name, priority_of(lane, category), carriers)
            via = _route(accounts, mail)
            holdups = await _holdups(connection, mail, via)
        except Refusal as refusal:
            reasons += refusal.reasons
        reasons += [*common, *outages.get(lane, ()), *holdups]
        answers.append(Readiness(category=category, ready=not reasons, provider=via and via.name, reasons=reasons))
    return answers


def _usable(provider: Provider | None) -> Provider:
    if provider is None:
        raise Refusal.because("no_provider", None, "no provider is configured; an operator must run `postroom apply`")
    if not provider.enabled:
        raise Refusal.because("unknown_provider", "provider", "names no enabled provider")
    return provider


def _route(accounts: AccountStates, mail: Candidate) -> Destination:
    """A chance to probe an unhealthy provider does not count as a way out."""
    if via := accounts.route(mail):
        return via
    match accounts.condition(name := mail.destination):
        case Availability.PAUSED:
            raise Refusal.because("provider_paused", None, f"provider {name} is paused")
        case Availability.THROTTLED:
            raise Refusal.because("provider_throttled", None, f"provider {name} has asked for a pause")
    raise Refusal.because("provider_unhealthy", None, f"provider {name} is failing, and no fallback can step in")


async def _holdups(connection: AsyncConnection, mail: Candidate, via: Destination) -> list[Reason]:
    lane = mail.priority.lane
    # A second's permits come back before anyone could act on the answer.
    if (await Quota.of(EMAIL_CHANNEL, via).permits(connection)).lacking(lane) in (MINUTE, DAY):
        message = f"provider {via.name} has no quota left for the {lane} lane"
        return [Reason(code="provider_quota_spent", field=None, message=message)]
    values = {"channel": EMAIL_CHANNEL, "name": mail.destination, "via": via.name, "lane": lane}
    if await connection.scalar(_OVERDUE, values):
        message = f"mail has been due for over {STALLED_SECONDS} seconds with no attempt made; is a dispatcher running?"
        return [Reason(code="stalled", field=None, message=message)]
    return []
