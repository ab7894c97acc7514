"""Keeps one tenant's brand, From and provider from being used for another tenant's mail.

Whatever a tenant's entry names is claimed, unless it is the installation's default. Several tenants may claim the same.
"""

from collections.abc import AsyncIterator, Iterable

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import Mailbox, address_key
from postroom.results import Reason
from postroom_core.delivery.routing import fallback_chain
from postroom_core.email.provider import Provider, Providers
from postroom_core.templates.layout.brand import Brand
from postroom_core.tenants.directory import Tenant

# The order makes PostgreSQL use the column's index, however many tenants share a value.
_FIRST_CLAIMANT = {
    column: text(f"SELECT name FROM tenant WHERE {column} = :value AND NOT deleting ORDER BY {column}, name LIMIT 1")
    for column in ("brand", "provider", "sender", "sender_domain")
}


class TenantClaims:
    """Serves one group of mails, and asks the database about each value once.

    It asks nothing about what the mail's own tenant has. It keeps no answer longer, as tenants are added unannounced.
    """

    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._claimed: dict[tuple[str, str], bool] = {}

    async def _is_claimed(self, connection: AsyncConnection, column: str, value: str) -> bool:
        if (column, value) not in self._claimed:
            self._claimed[column, value] = bool(await connection.scalar(_FIRST_CLAIMANT[column], {"value": value}))
        return self._claimed[column, value]

    async def is_anothers_provider(self, connection: AsyncConnection, tenant: Tenant, name: str) -> bool:
        """The fallbacks of the tenant's own provider, and of the default one, count as the tenant's too."""
        default = self._providers.default
        for first in (tenant.provider, default.name if default else None):
            if any(one.name == name for one in fallback_chain(self._providers.by_name, first)):
                return False
        return await self._is_claimed(connection, "provider", name)

    async def provider_for_phi(
        self, connection: AsyncConnection, tenant: Tenant, sender: Mailbox | None
    ) -> Provider | None:
        """Finds a provider for classified mail that has none of its own, and that the default one may not carry."""
        for other in self._providers.by_name.values():
            fits = other.enabled and other.phi_allowed and (sender is None or other.may_send_as(sender.address))
            if fits and not await self.is_anothers_provider(connection, tenant, other.name):
                return other
        return None

    async def _is_anothers_sender(self, connection: AsyncConnection, tenant: Tenant, address: str) -> bool:
        """A whole domain is claimed with an address, unless the tenant's own mail comes from that domain too."""
        key, providers = address_key(address), self._providers
        own_providers = filter(None, (providers.by_name.get(tenant.provider or ""), providers.default))
        own = [*filter(None, [tenant.sender]), *(one.default_sender for one in own_providers)]
        if any(address_key(one.address) == key for one in own):
            return False
        domain = key.rpartition("@")[2]
        shares_domain = any(one.domain == domain for one in own)

        def is_sender_of(provider: Provider) -> bool:
            sender = provider.default_sender
            return address_key(sender.address) == key if shares_domain else sender.domain == domain

        # A tenant that has a provider and no From sends as that provider's default sender.
        for provider in filter(is_sender_of, providers.by_name.values()):
            if await self.is_anothers_provider(connection, tenant, provider.name):
                return True
        column, value = ("sender", key) if shares_domain else ("sender_domain", domain)
        return await self._is_claimed(connection, column, value)

    async def problems(
        self,
        connection: AsyncConnection,
        tenant: Tenant,
        *,
        brand: Brand | None,
        provider: str | None,
        senders: Iterable[tuple[str, str]],
    ) -> AsyncIterator[Reason]:
        """Takes what a command names. `senders` holds each address that it is from, after the name of its field."""
        message = "belongs to another tenant"
        is_foreign = brand and not brand.default and brand.name != tenant.brand
        if brand and is_foreign and await self._is_claimed(connection, "brand", brand.name):
            yield Reason(code="brand_not_allowed", field="brand", message=message)
        if provider and await self.is_anothers_provider(connection, tenant, provider):
            yield Reason(code="provider_not_allowed", field="provider", message=message)
        for field, address in senders:
            if await self._is_anothers_sender(connection, tenant, address):
                yield Reason(code="sender_not_allowed", field=field, message=message)
