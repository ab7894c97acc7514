"""Makes the database match a configuration file, in one transaction."""

from collections.abc import Awaitable, Iterator
from pathlib import Path

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_cli.caller import local_caller
from postroom_cli.configuration_file import ConfigurationFile
from postroom_core.access.audit import audit
from postroom_core.access.producers import apply_producers
from postroom_core.admin.reclassification import reclassifying_mail
from postroom_core.config.changes import Change, ConfigurationError, changing_configuration
from postroom_core.email.provider_store import apply_providers
from postroom_core.events.endpoints import apply_endpoints
from postroom_core.notifications.apply import apply_notifications
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.apply import apply_templates


def _sections(
    runtime: Runtime, connection: AsyncConnection, file: ConfigurationFile, base_dir: Path, loosen: bool
) -> Iterator[Awaitable[list[Change]]]:
    if file.providers is not None:
        yield apply_providers(connection, file.providers, runtime.credentials)
    yield apply_templates(connection, file, base_dir, loosen=loosen)
    if file.producers is not None:
        yield apply_producers(connection, file.producers)
    if file.endpoints is not None:
        yield apply_endpoints(connection, file.endpoints, runtime.credentials)
    yield apply_notifications(connection, file, runtime.credentials, loosen=loosen)


async def _audit(connection: AsyncConnection, changes: list[Change]) -> None:
    actor = local_caller().actor
    for change in changes:
        if change.action != "warn":
            detail = {"through": "apply"} | ({"detail": change.detail} if change.detail else {})
            await audit(connection, actor, f"{change.kind.replace(' ', '_')}.{change.action}", change.name, detail)


async def apply_configuration(
    runtime: Runtime, file: ConfigurationFile, base_dir: Path, *, check_only: bool = False, loosen: bool = False
) -> list[Change]:
    """`base_dir` is where the file's relative paths start. Raises with the problems of every section."""
    changes: list[Change] = []
    problems: list[str] = []
    async with changing_configuration(runtime.database) as connection:
        async with reclassifying_mail(connection) as reclassified:
            for section in _sections(runtime, connection, file, base_dir, loosen):
                try:
                    changes += await section
                except ConfigurationError as error:
                    problems += error.problems
            if problems:
                raise ConfigurationError(problems)
        changes += reclassified
        if check_only:
            await connection.rollback()
        else:
            await _audit(connection, changes)
    return changes
