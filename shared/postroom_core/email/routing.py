"""Providers and mail in the terms of the engine's failover rule, for everything that asks where a mail would go."""

from collections.abc import Collection, Mapping

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.channel import Destination
from postroom_core.delivery.health import read_health
from postroom_core.delivery.quota import DAY, MINUTE, SECOND
from postroom_core.delivery.routing import AccountStates
from postroom_core.delivery.traits import short_hash
from postroom_core.email.provider import Provider
from postroom_core.email.provider_store import EMAIL_CHANNEL

_MICROSOFT_HOSTS = (".office365.com", ".outlook.com")
_STORED = text("""
    SELECT id, destination, sender, classified FROM email_message JOIN delivery USING (id)
    WHERE email_message.id = ANY (:ids) AND delivery.id = ANY (:ids)
""")


def may_carry(provider: Provider, own: str, sender: str, classified: bool) -> bool:
    """`own` names the provider that the mail was stored for, which has checked its From already."""
    if classified and not provider.phi_allowed:
        return False
    return provider.name == own or provider.owns_domain(sender.rpartition("@")[2])


def carriers_of(providers: Mapping[str, Provider], own: str, sender: str, classified: bool) -> set[str]:
    return {name for name, provider in providers.items() if may_carry(provider, own, sender, classified)}


async def read_carriers(
    connection: AsyncConnection, providers: Mapping[str, Provider], ids: Collection[int]
) -> dict[int, set[str]]:
    rows = (await connection.execute(_STORED, {"ids": list(ids)})).all()
    by_kind = {kind: carriers_of(providers, *kind) for kind in {tuple(row[1:]) for row in rows}}
    return {row.id: by_kind[tuple(row[1:])] for row in rows}


def destinations_of(providers: Mapping[str, Provider]) -> dict[str, Destination]:
    return {
        name: Destination(
            name,
            provider.max_connections,
            max_per_second=provider.max_per_second,
            max_per_minute=provider.max_per_minute,
            max_per_day=provider.max_per_day,
            counts_recipients=_windows_that_count_recipients(provider),
            fallback=provider.fallback,
            enabled=provider.enabled,
            default_sender=short_hash(provider.default_sender.address),
        )
        for name, provider in providers.items()
    }


async def read_provider_accounts(connection: AsyncConnection, providers: Mapping[str, Provider]) -> AccountStates:
    return AccountStates(destinations_of(providers), await read_health(connection, EMAIL_CHANNEL))


def _windows_that_count_recipients(provider: Provider) -> tuple[int, ...]:
    """SES counts recipients in every limit. Microsoft 365 counts messages by the minute and recipients by the day."""
    host = (provider.host or "").lower()
    if provider.count_recipients or (provider.is_ses and provider.count_recipients is None):
        return (SECOND, MINUTE, DAY)
    is_microsoft = host.endswith(_MICROSOFT_HOSTS) or bool(provider.oauth and provider.oauth.tenant)
    return (DAY,) if is_microsoft and provider.count_recipients is None else ()
