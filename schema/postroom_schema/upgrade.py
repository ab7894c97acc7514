"""Brings a database's schema up to date."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, text

VERSION_TABLE = "postroom_schema_version"
_MIGRATIONS = Path(__file__).parent / "migrations"
_LOCK = int.from_bytes(b"postroom")


def pending(connection: Connection) -> list[str]:
    """Returns the migrations that have yet to run, oldest first. It is empty if a newer release has migrated."""
    current = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_revision()
    known = sorted(script.revision for script in ScriptDirectory(str(_MIGRATIONS)).walk_revisions())
    return [revision for revision in known if current is None or revision > current]


def upgrade(connection: Connection) -> list[str]:
    """Runs the pending migrations in the caller's transaction. Replicas that start together take turns."""
    connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _LOCK})
    # All traffic would queue behind a migration that waits for a table lock, so it is better that it fails.
    connection.execute(text("SET LOCAL lock_timeout = '10s'"))
    revisions = pending(connection)
    if revisions:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
    return revisions
