"""Says for each category whether mail could be sent now, and if not, why."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Category, Lane
from postroom.errors import NotFoundError
from postroom.results import Reason
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.producer_quota import over_quota
from postroom_core.access.producers import load_producers
from postroom_core.accounts.account import EMAIL
from postroom_core.admin.holds import find_route
from postroom_core.admin.operation import Reach, requires
from postroom_core.delivery.health import PRODUCERS, Health, read_health
from postroom_core.delivery.model import Priority, priority_of
from postroom_core.delivery.queues import DUE_QUEUES
from postroom_core.delivery.routing import Candidate
from postroom_core.email.provider import Provider, Providers, load_providers
from postroom_core.email.routing import RoutingFacts, possible_providers
from postroom_core.email.tenant_claims import TenantClaims
from postroom_core.email.validation import marketing_problems
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings
from postroom_core.templates.store.queries import get_brand, load_context
from postroom_core.tenants.directory import Tenant, read_tenants

STALLED_SECONDS = 120

_OVERDUE = text(f"""
    WITH RECURSIVE {DUE_QUEUES}
    SELECT EXISTS (
        SELECT FROM due_queue WHERE channel = :channel AND destination = :name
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
    provider: str | None = Field(description="The provider that would take the mail. It may be a fallback.")
    reasons: list[Reason] = Field(description="Why the mail would be refused, or would wait.")


@requires(Permission.VIEW, Permission.SEND, to="see whether mail can be sent", reach=Reach.TENANTS)
async def read(
    runtime: Runtime,
    caller: Caller,
    outages: Mapping[Lane, Sequence[Reason]],
    *,
    provider_name: str | None = None,
    brand_name: str | None = None,
) -> list[Readiness]:
    """Answers for the tenant's mail with this provider and brand. `outages` holds each lane's broker problems."""
    has_public_url = runtime.settings(NetworkSettings).public_url is not None
    async with runtime.database.autocommit() as connection:
        providers = await load_providers(connection)
        tenant = (await read_tenants(connection, [caller.tenant])).get(caller.tenant) or Tenant(name=caller.tenant)
        mail = await _choose_provider(connection, caller, providers, tenant, provider_name)
        brand = (await load_context(connection)).default_brand
        if brand_name := brand_name or tenant.brand:
            brand = await get_brand(connection, brand_name, caller.bound_to)
        of_producer = await _producer_reasons(connection, caller.name)
        answers = []
        for category in Category:
            lane = Lane.BULK if category is Category.MARKETING else Lane.URGENT
            reasons = [*marketing_problems(has_public_url, brand)] if category is Category.MARKETING else []
            priority = priority_of(lane, category)
            via, of_provider = await _check_provider(connection, caller, providers.by_name, mail, priority)
            others = [*of_producer, *outages.get(lane, ())]
            # Having no provider at all is the first thing to fix, and a provider's delay is the last.
            reasons += others + of_provider if via else of_provider + others
            answers.append(Readiness(category=category, ready=not reasons, provider=via, reasons=reasons))
    return answers


async def _producer_reasons(connection: AsyncConnection, producer: str) -> list[Reason]:
    quota = (await load_producers(connection)).quota_of(producer)
    left = await quota.left(connection) if quota else {}
    reasons = [over_quota(window) for window, count in left.items() if not count]
    if (await read_health(connection, PRODUCERS)).get(producer, Health()).paused:
        reasons.append(Reason(code="producer_paused", field=None, message="an operator has paused this producer"))
    return reasons


async def _choose_provider(
    connection: AsyncConnection, caller: Caller, providers: Providers, tenant: Tenant, named: str | None
) -> RoutingFacts | Reason:
    """Returns the provider and the sender that intake would give the mail, or why it would refuse it."""
    if named and caller.bound_to is not None:
        claimed = await TenantClaims(providers).is_anothers_provider(connection, tenant, named)
        # The usual error would list every provider.
        if claimed or named not in providers.by_name:
            raise NotFoundError("there is no provider of that name")
    own = providers.named(name) if (name := named or tenant.provider) else providers.default
    if own is None:
        message = "no provider is configured; an operator must run `postroom apply`"
        return Reason(code="no_provider", field=None, message=message)
    mail = RoutingFacts(own.name, (tenant.sender or own.default_sender).address)
    # A tenant's disabled provider gives way to its fallback, but one that a command names does not.
    if own.enabled or (not named and possible_providers(providers.by_name, mail)):
        return mail
    return Reason(code="unknown_provider", field="provider", message="names no enabled provider")


async def _check_provider(
    connection: AsyncConnection,
    caller: Caller,
    providers: Mapping[str, Provider],
    mail: RoutingFacts | Reason,
    priority: Priority,
) -> tuple[str | None, list[Reason]]:
    """Returns the provider that would take the mail, and why the mail would be refused or would wait."""
    if isinstance(mail, Reason):
        return None, [mail]
    via, hold = await find_route(connection, providers, Candidate(mail.own, priority), mail)
    if hold:
        shown = hold if caller.bound_to is None else hold.for_tenants()
        return via, [Reason(code=shown.code, field=None, message=shown.cause)]
    if await connection.scalar(_OVERDUE, {"channel": EMAIL, "name": mail.own, "via": via, "lane": priority.lane}):
        message = f"mail has been due for over {STALLED_SECONDS} seconds with no attempt made; is a dispatcher running?"
        return via, [Reason(code="stalled", field=None, message=message)]
    return via, []
