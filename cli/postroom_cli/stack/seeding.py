"""Applies the configuration that `postroom dev` starts with."""

from collections.abc import Sequence
from pathlib import Path

from postroom_cli.operator import local_caller
from postroom_cli.stack.ports import LOOPBACK
from postroom_core.admin.apply import ConfigurationFile, apply_configuration
from postroom_core.config.sections import Change
from postroom_core.email.provider import Provider, load_providers
from postroom_core.runtime.resources import Runtime

MAILPIT = "mailpit"

_FIRST_BRAND = {"name": "postroom", "label": "Postroom", "default": True, "postal_address": "1 Example Street, Anytown"}


def with_mailpit(providers: Sequence[Provider], port: int) -> list[Provider]:
    """Points the provider named `mailpit` at our Mailpit. Its other settings, and all other providers, are kept."""
    others = [provider for provider in providers if provider.name != MAILPIT]
    given = next((dict(provider) for provider in providers if provider.name == MAILPIT), {})
    defaults = {"name": MAILPIT, "from_address": "hello@example.com", "from_name": "Postroom"}
    fixed = {"kind": "smtp", "host": LOOPBACK, "port": port, "security": "none", "enabled": True}
    is_default = {"default": not any(provider.default for provider in others)}
    return [*others, Provider.model_validate(defaults | given | fixed | is_default)]


async def seed(runtime: Runtime, mailpit_port: int, file: ConfigurationFile, base_dir: Path) -> list[Change]:
    async with runtime.database.autocommit() as connection:
        stored = list((await load_providers(connection)).by_name.values())
    additions: dict[str, object] = {"providers": with_mailpit(file.providers or stored, mailpit_port)}
    if not stored and file.brands is None:
        additions["brands"] = ConfigurationFile.model_validate({"brands": [_FIRST_BRAND]}).brands
    return await apply_configuration(runtime, local_caller(), file.model_copy(update=additions), base_dir)
