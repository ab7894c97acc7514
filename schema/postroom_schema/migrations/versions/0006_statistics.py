"""Statistics."""

from postroom_schema.migrations.script import run_sql

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_sql("""
        CREATE INDEX delivery_finished ON delivery (channel, state, finished_at) WHERE finished_at IS NOT NULL;

        CREATE TABLE email_sent_count (
            minute TIMESTAMP WITH TIME ZONE NOT NULL,
            sent INTEGER NOT NULL,
            CONSTRAINT email_sent_count_pkey PRIMARY KEY (minute)
        );
    """)
