"""Decides which addresses Postroom takes mail for."""

from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import address_key
from postroom_core.config.cache import ConfigCache
from postroom_core.email.provider import load_providers
from postroom_core.email.tokens import TokenReader
from postroom_core.inbound.routes import InboundRoute, Routes, load_routes
from postroom_core.mime.address_lists import usable_address
from postroom_core.runtime.keyring import KeyRing


@dataclass(frozen=True, slots=True)
class KnownRecipients:
    tokens: TokenReader
    routes: Routes
    domains: frozenset[str]
    """The domains of the routes, and each provider's `bounce_domain` and `reply_domain`."""

    def route(self, address: str) -> InboundRoute | None:
        usable = usable_address(address)
        return self.routes.find(address_key(usable)) if usable else None

    def includes(self, address: str) -> bool:
        """RFC 5321 makes every server take mail for its postmaster, even without a domain."""
        local_part, at, domain = address.lower().partition("@")
        is_postmaster = local_part == "postmaster" and (not at or domain in self.domains)
        return is_postmaster or bool(self.tokens.read_address(address) or self.route(address))


def known_recipients(keyring: KeyRing) -> ConfigCache[KnownRecipients]:
    async def load(connection: AsyncConnection) -> KnownRecipients:
        routes, providers = await load_routes(connection), (await load_providers(connection)).by_name.values()
        own = {domain for one in providers for domain in (one.bounce_domain, one.reply_domain) if domain}
        return KnownRecipients(await TokenReader.load(connection, keyring), routes, routes.domains | own)

    return ConfigCache(load)
