"""How each provider is doing, and what an operator can do about it."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Choice
from postroom.credentials import Credentials
from postroom.delivery.health import Health, read_health, set_paused
from postroom.delivery.quota import DAY, MINUTE, Quota
from postroom.email.provider import Provider
from postroom.email.provider_store import EMAIL_CHANNEL, load_providers


class Condition(Choice):
    HEALTHY = "healthy"
    THROTTLED = "throttled"
    UNHEALTHY = "unhealthy"
    PAUSED = "paused"
    DISABLED = "disabled"


class ProviderState(BaseModel, frozen=True):
    name: str
    kind: str
    default: bool
    condition: Condition
    fallback: str | None
    phi_allowed: bool
    variables: dict[str, bool] = Field(description="Whether each is set in the process that answers.")
    max_per_minute: int | None
    max_per_day: int | None
    left_this_minute: int | None
    left_today: int | None = Field(description="Of the last 24 hours' quota.")
    failures_in_a_row: int
    unhealthy_since: datetime | None
    last_success_at: datetime | None
    last_failure_at: datetime | None
    last_failure_reason: str | None


def _condition(provider: Provider, health: Health) -> Condition:
    if not provider.enabled:
        return Condition.DISABLED
    if health.paused:
        return Condition.PAUSED
    if not health.healthy:
        return Condition.UNHEALTHY
    return Condition.THROTTLED if health.held_seconds else Condition.HEALTHY


async def provider_states(connection: AsyncConnection, credentials: Credentials) -> list[ProviderState]:
    healths = await read_health(connection, EMAIL_CHANNEL)
    states = []
    for name, provider in (await load_providers(connection)).by_name.items():
        health = healths.get(name, Health())
        left = await Quota(EMAIL_CHANNEL, name, provider.max_per_minute, provider.max_per_day).left(connection)
        states.append(
            ProviderState(
                name=name,
                kind=provider.kind,
                default=provider.default,
                condition=_condition(provider, health),
                fallback=provider.fallback,
                phi_allowed=provider.phi_allowed,
                variables={variable: credentials.is_set(variable) for variable in provider.variable_names},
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
