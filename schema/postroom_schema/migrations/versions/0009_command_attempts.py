"""Which redelivered messages each process has in hand, so that one that kills its consumer can be parked."""

from postroom_schema.migrations.script import run_sql

revision = "0009"
down_revision = "0008"

SQL = """
CREATE TABLE command_attempt (
    digest BYTEA NOT NULL,
    process BYTEA NOT NULL,
    alone BOOLEAN NOT NULL,
    created_at TIMESTAMPTZ DEFAULT now() NOT NULL,
    CONSTRAINT command_attempt_pkey PRIMARY KEY (digest, process)
)
"""


def upgrade() -> None:
    run_sql(SQL)
