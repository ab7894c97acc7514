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
    """The migrations that have yet to run, oldest first. None for a database that a newer release has upgraded."""
    current = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE}).get_current_revision()
    known = sorted(script.revision for script in ScriptDirectory(str(_MIGRATIONS)).walk_revisions())
    return [revision for revision in known if current is None or revision > current]


def upgrade(connection: Connection) -> list[str]:
    """Run what is pending, in the caller's transaction. Replicas that start together take turns."""
    connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _LOCK})
    # Waiting for a table lock would queue all traffic behind the migration; failing is the lesser harm.
    connection.execute(text("SET LOCAL lock_timeout = '10s'"))
    revisions = pending(connection)
    if revisions:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
    return revisions
