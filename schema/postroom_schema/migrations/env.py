"""Alembic's entry point. `postroom_schema.upgrade` supplies the connection and its transaction."""

from alembic import context

from postroom_schema.upgrade import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
