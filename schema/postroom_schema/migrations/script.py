"""Migrations are plain SQL."""

from alembic import op


def run_sql(script: str) -> None:
    """Run statements that are separated by a semicolon and an empty line; the driver takes one at a time."""
    for statement in script.split(";\n\n"):
        op.get_bind().exec_driver_sql(statement)
