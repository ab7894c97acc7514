"""How each provider is doing, and what an operator can do about it."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.health import set_paused
from postroom_core.delivery.quota import DAY, MINUTE, Quota
from postroom_core.delivery.routing import Availability
from postroom_core.email.provider_store import EMAIL_CHANNEL, load_providers
from postroom_core.email.routing import read_provider_accounts
from postroom_core.runtime.credentials import Credentials

__all__ = ["Availability", "ProviderState", "pause_provider", "provider_states"]


class ProviderState(BaseModel, frozen=True):
    name: str
    kind: str
    default: bool
    condition: Availability
    fallback: str | None
    phi_allowed: bool
    variables: dict[str, bool] = Field(description="Whether each is set in the process that answers.")
    max_per_second: int | None
    max_per_minute: int | None
    max_per_day: int | None
    left_this_minute: int | None
    left_today: int | None = Field(description="Of the last 24 hours' quota.")
    failures_in_a_row: int
    unhealthy_since: datetime | None
    last_success_at: datetime | None
    last_failure_at: datetime | None
    last_failure_reason: str | None


async def provider_states(connection: AsyncConnection, credentials: Credentials) -> list[ProviderState]:
    providers = (await load_providers(connection)).by_name
    accounts, states = await read_provider_accounts(connection, providers), []
    for name, provider in providers.items():
        health = accounts.health(name)
        left = await Quota.of(EMAIL_CHANNEL, accounts.destinations[name]).left(connection)
        states.append(
            ProviderState(
                name=name,
                kind=provider.kind,
                default=provider.default,
                condition=accounts.condition(name),
                fallback=provider.fallback,
                phi_allowed=provider.phi_allowed,
                variables={variable: credentials.is_set(variable) for variable in provider.variable_names},
                max_per_second=provider.max_per_second,
                max_per_minute=provider.max_per_minute,
                max_per_day=provider.max_per_day,
                left_this_minute=left.get(MINUTE),
                left_today=left.get(DAY),
                failures_in_a_row=health.failures_in_a_row,
                unhealthy_since=health.unhealthy_since,
                last_success_at=health.last_success_at,
                last_failure_at=health.last_failure_at,
                last_failure_reason=health.last_failure_reason,
            )
        )
    return states


async def pause_provider(connection: AsyncConnection, name: str, paused: bool) -> None:
    """A paused provider's mail waits, and does not go to its fallback. Resuming has it probed at once."""
    (await load_providers(connection)).named(name)
    await set_paused(connection, EMAIL_CHANNEL, name, paused)
