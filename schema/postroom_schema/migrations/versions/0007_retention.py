"""What retention finds its work by."""

from postroom_schema.migrations.script import run_sql

revision = "0007"
down_revision = "0006"

SQL = """
ALTER TABLE email_content ADD COLUMN short_lived BOOLEAN DEFAULT false NOT NULL;

CREATE INDEX email_content_short_lived ON email_content (message_id) WHERE short_lived;

ALTER TABLE idempotency_key ADD COLUMN released_at TIMESTAMPTZ;

CREATE INDEX idempotency_key_message ON idempotency_key (message_id);

CREATE INDEX idempotency_key_released ON idempotency_key (released_at) WHERE released_at IS NOT NULL;

CREATE INDEX email_webhook_inbox_with_payload ON email_webhook_inbox (id) WHERE sealed_payload IS NOT NULL;

CREATE INDEX email_event_without_message ON email_event (created_at) WHERE message_id IS NULL;

CREATE INDEX suppression_expiring ON suppression (expires_at) WHERE expires_at IS NOT NULL
"""


def upgrade() -> None:
    run_sql(SQL)
