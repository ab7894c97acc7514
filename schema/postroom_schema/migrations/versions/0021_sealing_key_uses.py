"""Which producer seals its commands to which key, so that an operator can follow a rotation."""

from postroom_schema.migrations.script import run_sql

revision = "0021"
down_revision = "0020"

SQL = """
CREATE TABLE sealing_key_use (
    last_used_at TIMESTAMPTZ DEFAULT now() NOT NULL,
    producer TEXT NOT NULL,
    kid TEXT NOT NULL,
    CONSTRAINT sealing_key_use_pkey PRIMARY KEY (producer, kid)
)
"""


def upgrade() -> None:
    run_sql(SQL)
