"""Providers as rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.config.changes import Change, ConfigurationError, difference, listed_twice
from postroom_core.delivery.channel import Destination
from postroom_core.delivery.routing import AccountStates, Candidate
from postroom_core.delivery.states import State
from postroom_core.email.provider import Provider
from postroom_core.email.transport import ENTRY_POINT_GROUP
from postroom_core.runtime.credentials import Credentials
from postroom_schema.tables.delivery import delivery
from postroom_schema.tables.email import email_provider

EMAIL_CHANNEL = "email"


@dataclass(frozen=True, slots=True)
class Providers:
    by_name: Mapping[str, Provider]
    """Disabled ones too: their history stays readable and their webhooks still arrive."""
    default: Provider | None
    """None until the first `postroom apply`."""

    def named(self, name: str) -> Provider:
        if name not in self.by_name:
            raise NotFoundError(f"there is no provider of that name; there are: {', '.join(self.by_name) or 'none'}")
        return self.by_name[name]


async def load_providers(connection: AsyncConnection) -> Providers:
    rows = await connection.execute(select(email_provider).order_by(email_provider.c.name))
    providers = [
        Provider.model_validate(
            row.settings | {"name": row.name, "kind": row.kind, "enabled": row.enabled, "default": row.is_default}
        )
        for row in rows
    ]
    default = next((provider for provider in providers if provider.default), None)
    return Providers({provider.name: provider for provider in providers}, default)


def provider_problems(providers: Sequence[Provider], credentials: Credentials) -> Iterator[str]:
    """What is wrong with these as the whole set."""
    kinds = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
    fallbacks = {provider.name: provider.fallback for provider in providers}
    yield from listed_twice(f"provider {provider.name}" for provider in providers)
    defaults = [provider for provider in providers if provider.default]
    if len(defaults) != 1 or not defaults[0].enabled:
        found = ", ".join(provider.name + ("" if provider.enabled else " (disabled)") for provider in defaults)
        yield f"exactly one provider must be enabled and have `default: true`; found {found or 'none'}"
    for provider in providers:
        if provider.kind not in kinds:
            yield f"provider {provider.name}: its kind must be one of {', '.join(kinds)}"
        yield from credentials.naming_problems(f"provider {provider.name}", provider.variable_names)
        if provider.fallback and provider.fallback not in fallbacks:
            yield f"provider {provider.name}: its fallback {provider.fallback} is not a provider"
        chain = [provider.name]
        while (following := fallbacks.get(chain[-1])) and following not in chain:
            chain.append(following)
        if following == provider.name == min(chain):
            yield f"fallbacks go round in a circle: {' > '.join([*chain, following])}"


async def apply_providers(
    connection: AsyncConnection, providers: Sequence[Provider], credentials: Credentials
) -> list[Change]:
    """A stored provider that is not among `providers` is disabled, not deleted, as messages still name it."""
    if problems := list(provider_problems(providers, credentials)):
        raise ConfigurationError(problems)
    stored = (await load_providers(connection)).by_name
    wanted = {provider.name: provider for provider in providers}
    changes = []
    dropped = [name for name, provider in stored.items() if name not in wanted and provider.enabled]
    if dropped:
        retire = update(email_provider).values(enabled=False, is_default=False, updated_at=func.now())
        await connection.execute(retire.where(email_provider.c.name.in_(dropped)))
        changes += [Change("remove", "provider", name, "disabled; its history is kept") for name in dropped]
    # The default goes last, after its predecessor has stepped down.
    for provider in sorted(providers, key=lambda provider: provider.default):
        if change := difference("provider", provider.name, stored.get(provider.name), provider, provider.kind):
            changes.append(change)
            await _store(connection, provider)
    applied = (await load_providers(connection)).by_name
    chains = {name: Destination(name, fallback=one.fallback, enabled=one.enabled) for name, one in applied.items()}
    for name in applied:
        if not AccountStates(chains, {}).carriers(Candidate(name)) and await _has_waiting_mail(connection, name):
            changes.append(Change("warn", "provider", name, "is disabled, and its mail waits until it has a fallback"))
    return changes


async def _store(connection: AsyncConnection, provider: Provider) -> None:
    settings = provider.model_dump(mode="json", exclude={"name", "kind", "enabled", "default"}, exclude_defaults=True)
    row = {"kind": provider.kind, "enabled": provider.enabled, "is_default": provider.default, "settings": settings}
    await connection.execute(
        insert(email_provider)
        .values(name=provider.name, **row)
        .on_conflict_do_update(index_elements=["name"], set_=row | {"updated_at": func.now()})
    )


async def _has_waiting_mail(connection: AsyncConnection, name: str) -> bool:
    waiting = select(delivery.c.id).where(
        delivery.c.channel == EMAIL_CHANNEL, delivery.c.destination == name, delivery.c.state == State.WAITING
    )
    return bool(await connection.scalar(select(waiting.exists())))
