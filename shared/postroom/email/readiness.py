"""Whether mail of each category could go out now, and if not, why."""

from collections.abc import Iterator, Mapping, Sequence

from pydantic import BaseModel, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.access.producers import load_producers
from postroom.access.rationing import over_quota
from postroom.choices import Category, Lane
from postroom.delivery.health import Health, read_health
from postroom.delivery.quota import Quota
from postroom.email.checking import marketing_problems
from postroom.email.provider import Provider
from postroom.email.provider_store import EMAIL_CHANNEL, Providers, load_providers
from postroom.results import Reason, Refusal
from postroom.templates.brand_store import get_brand
from postroom.templates.rows import load_context

STALLED_SECONDS = 120

_OVERDUE = text(f"""
    SELECT EXISTS (
        SELECT FROM delivery WHERE state = 'WAITING' AND channel = :channel AND destination = :name AND lane = :lane
          AND due_at < now() - interval '{STALLED_SECONDS} seconds'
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
    by_lane = {lane: common + list(outages.get(lane, ())) for lane in Lane}
    via = None
    try:
        own = _usable(own)
        via = _carrier(own, providers, await read_health(connection, EMAIL_CHANNEL))
        for lane, reasons in by_lane.items():
            reasons += await _holdups(connection, own, via, lane)
    except Refusal as refusal:
        by_lane = {lane: refusal.reasons + reasons for lane, reasons in by_lane.items()}
    answers = []
    for category in Category:
        reasons = by_lane[Lane.URGENT]
        if category is Category.MARKETING:
            reasons = [*marketing_problems(has_public_url, brand), *by_lane[Lane.BULK]]
        answers.append(Readiness(category=category, ready=not reasons, provider=via and via.name, reasons=reasons))
    return answers


def _usable(provider: Provider | None) -> Provider:
    if provider is None:
        raise Refusal.because("no_provider", None, "no provider is configured; an operator must run `postroom apply`")
    if not provider.enabled:
        raise Refusal.because("unknown_provider", "provider", "names no enabled provider")
    return provider


def _with_fallbacks(provider: Provider, providers: Providers) -> Iterator[Provider]:
    for _ in providers.by_name:
        yield provider
        if provider.fallback is None or provider.fallback not in providers.by_name:
            return
        provider = providers.by_name[provider.fallback]


def _carrier(own: Provider, providers: Providers, healths: Mapping[str, Health]) -> Provider:
    """As the engine routes, except that a chance to probe an unhealthy provider does not count as a way out."""
    for provider in _with_fallbacks(own, providers):
        health = healths.get(provider.name, Health())
        if health.paused:
            raise Refusal.because("provider_paused", None, f"provider {provider.name} is paused")
        if provider.enabled and health.healthy:
            if health.held_seconds:
                raise Refusal.because("provider_throttled", None, f"provider {provider.name} has asked for a pause")
            if provider.owns_domain(own.default_sender.domain):
                return provider
            break
    raise Refusal.because("provider_unhealthy", None, f"provider {own.name} is failing, and no fallback can step in")


async def _holdups(connection: AsyncConnection, own: Provider, via: Provider, lane: Lane) -> list[Reason]:
    if not await Quota(EMAIL_CHANNEL, via.name, via.max_per_minute, via.max_per_day).permits(connection, lane, 1):
        message = f"provider {via.name} has no quota left for the {lane} lane"
        return [Reason(code="provider_quota_spent", field=None, message=message)]
    if await connection.scalar(_OVERDUE, {"channel": EMAIL_CHANNEL, "name": own.name, "via": via.name, "lane": lane}):
        message = f"mail has been due for over {STALLED_SECONDS} seconds with no attempt made; is a dispatcher running?"
        return [Reason(code="stalled", field=None, message=message)]
    return []
