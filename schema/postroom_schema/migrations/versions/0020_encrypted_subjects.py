"""A mail's subject and its body's hash are encrypted. `postroom migrate` moves the stored ones afterwards."""

from postroom_schema.migrations.script import run_sql

revision = "0020"
down_revision = "0019"

SQL = """
ALTER TABLE email_message
    ADD COLUMN sealed_subject BYTEA,
    ADD COLUMN sealed_body_sha256 BYTEA,
    ALTER COLUMN body_sha256 SET DEFAULT '';

CREATE INDEX email_message_unencrypted ON email_message (id) WHERE subject IS NOT NULL OR body_sha256 <> ''
"""


def upgrade() -> None:
    run_sql(SQL)
