"""Loads and stores the mail providers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.accounts.account import by_name
from postroom_core.accounts.section import AccountSection
from postroom_core.config.sections import Change, Disable, settings_json
from postroom_core.email.provider import Provider
from postroom_core.runtime.credentials import Credentials
from postroom_schema.tables.email import email_provider


def _default_problems(providers: Sequence[Provider]) -> list[str]:
    defaults = [provider for provider in providers if provider.default]
    if len(defaults) == 1 and defaults[0].enabled:
        return []
    found = ", ".join(provider.name + ("" if provider.enabled else " (disabled)") for provider in defaults)
    return [f"exactly one provider must be enabled and have `default: true`; found {found or 'none'}"]


PROVIDERS = AccountSection[Provider](
    table=email_provider,
    row=lambda provider: {
        "name": provider.name,
        "kind": provider.kind,
        "enabled": provider.enabled,
        "is_default": provider.default,
        "settings": settings_json(provider, "name", "kind", "enabled", "default"),
    },
    from_row=lambda row: Provider.from_stored(
        row.settings | {"name": row.name, "kind": row.kind, "enabled": row.enabled, "default": row.is_default}
    ),
    if_absent=Disable({"enabled": False, "is_default": False}, "disabled; its history is kept"),
    describe_new=lambda provider: provider.kind,
    joint_problems=_default_problems,
)


@dataclass(frozen=True, slots=True)
class Providers:
    by_name: Mapping[str, Provider]
    """Includes disabled providers, because their history stays readable and their webhooks still arrive."""
    default: Provider | None
    """It is None until the first `postroom apply`."""

    def named(self, name: str) -> Provider:
        if name not in self.by_name:
            raise NotFoundError(f"there is no provider of that name; there are: {', '.join(self.by_name) or 'none'}")
        return self.by_name[name]


async def load_providers(connection: AsyncConnection) -> Providers:
    providers = await PROVIDERS.load(connection)
    return Providers(by_name(providers), next((provider for provider in providers if provider.default), None))


async def apply_providers(
    connection: AsyncConnection, providers: Sequence[Provider], credentials: Credentials
) -> list[Change]:
    # The table allows only one default, so the new default is written after the old one has been cleared.
    return await PROVIDERS.replace_all(connection, sorted(providers, key=lambda one: one.default), credentials)
