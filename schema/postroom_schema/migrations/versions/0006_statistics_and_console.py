"""Statistics and the console's sessions."""

from postroom_schema.migrations.script import run_sql

revision = "0006"
down_revision = "0005"

SQL = """
CREATE INDEX delivery_finished ON delivery (channel, state, finished_at) WHERE finished_at IS NOT NULL;

CREATE TABLE email_sent_count (
    minute TIMESTAMPTZ NOT NULL,
    sent INTEGER NOT NULL,
    CONSTRAINT email_sent_count_pkey PRIMARY KEY (minute)
);

CREATE TABLE console_token (
    key_id BIGINT NOT NULL,
    expires_at TIMESTAMPTZ NOT NULL,
    sha256 BYTEA NOT NULL,
    kind TEXT NOT NULL,
    CONSTRAINT console_token_pkey PRIMARY KEY (sha256),
    CONSTRAINT console_token_kind_known CHECK (kind IN ('session', 'link')),
    CONSTRAINT console_token_key_id_fkey FOREIGN KEY(key_id) REFERENCES api_key (id) ON DELETE CASCADE
)
"""


def upgrade() -> None:
    run_sql(SQL)
