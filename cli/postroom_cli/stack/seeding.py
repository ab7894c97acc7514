"""Applies the configuration that `postroom dev` starts with."""

from collections.abc import Sequence
from pathlib import Path

from postroom_cli.operator import local_caller
from postroom_cli.stack.ports import LOOPBACK
from postroom_core.admin.apply import apply_configuration
from postroom_core.admin.configuration import ConfigurationFile
from postroom_core.config.cache import changing_configuration
from postroom_core.config.conflicts import ConflictsError
from postroom_core.config.sections import Change
from postroom_core.email.provider import Provider, load_providers
from postroom_core.email.provider_section import apply_providers
from postroom_core.inbound.routes import ROUTES, InboundRoute
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.store.apply import put_brand

MAILPIT = "mailpit"

# The name is reserved, so it cannot clash with a domain in the user's own file.
_DOMAIN = "postroom.test"
_FIRST_ROUTE = InboundRoute(name="support", to=(f"support@{_DOMAIN}",))
_FIRST_BRAND = Brand(name="postroom", label="Postroom", default=True, postal_address="1 Example Street, Anytown")


def with_mailpit(providers: Sequence[Provider], port: int) -> list[Provider]:
    """Points the provider named `mailpit` at our Mailpit. Its other settings, and all other providers, are kept."""
    others = [provider for provider in providers if provider.name != MAILPIT]
    given = next((dict(provider) for provider in providers if provider.name == MAILPIT), {})
    defaults = {"name": MAILPIT, "from_address": "hello@example.com", "from_name": "Postroom"}
    # With a `bounce_domain` Mailpit would show a copy for each recipient, and applications' tests count its mail.
    defaults |= {"reply_domain": _DOMAIN}
    fixed = {"kind": "smtp", "host": LOOPBACK, "port": port, "security": "none", "enabled": True}
    is_default = {"default": not any(provider.default for provider in others)}
    return [*others, Provider.model_validate(defaults | given | fixed | is_default)]


async def seed(runtime: Runtime, mailpit_port: int, file: ConfigurationFile, base_dir: Path) -> list[Change]:
    """A conflict leaves the file unapplied and does not stop the start, because resolving it needs the database."""
    if file.providers:
        file = file.model_copy(update={"providers": with_mailpit(file.providers, mailpit_port)})
    changes = await _seed_defaults(runtime, None if file.providers else mailpit_port, file)
    try:
        return changes + await apply_configuration(runtime, local_caller(), file, base_dir)
    except ConflictsError as error:
        changes += await _seed_defaults(runtime, mailpit_port, file)
        return [*changes, Change("warn", "file", str(file.path), f"it is not applied.\n{error}")]


async def _seed_defaults(runtime: Runtime, mailpit_port: int | None, file: ConfigurationFile) -> list[Change]:
    """No file owns these entries, so any file may list them later."""
    changes = []
    async with changing_configuration(runtime.database) as connection:
        stored = list((await load_providers(connection)).by_name.values())
        if mailpit_port is not None:
            changes += await apply_providers(connection, stored, with_mailpit(stored, mailpit_port))
        if file.brands is None and not stored:
            changes += await put_brand(connection, _FIRST_BRAND)
        if file.inbound_routes is None and not stored:
            changes += await ROUTES.apply(connection, [], [_FIRST_ROUTE])
    return changes
