"""What the engine orders deliveries by, and what it tells a delivery's fault from an account's by."""

from postroom_schema.migrations.script import run_sql

revision = "0008"
down_revision = "0007"

# Finished deliveries can be replayed, so every one that was not sent is filled in.
SQL = """
ALTER TABLE delivery
    ADD COLUMN due_since TIMESTAMPTZ,
    ADD COLUMN size_bytes INTEGER DEFAULT '0' NOT NULL,
    ADD COLUMN priority SMALLINT DEFAULT '2' NOT NULL,
    ADD COLUMN sender_hash SMALLINT,
    ADD COLUMN domain_hash SMALLINT,
    ADD COLUMN recipient_hash SMALLINT,
    ADD COLUMN queued_by TEXT DEFAULT '' NOT NULL,
    ADD COLUMN failed_through TEXT[];

DROP INDEX delivery_waiting;

UPDATE delivery SET priority = 3 WHERE state <> 'SENT' AND lane = 'bulk';

UPDATE delivery
SET queued_by = message.producer,
    priority = CASE WHEN message.category = 'SECURITY' THEN 1 ELSE priority END,
    size_bytes = coalesce((SELECT 4 * length(sealed) FROM email_content WHERE message_id = message.id), 0)
                 + coalesce((SELECT sum(length(sealed)) FROM email_attachment WHERE message_id = message.id), 0),
    sender_hash = CAST(CAST('x' || left(md5(lower(message.sender)), 4) AS bit(16)) AS int) / 2,
    domain_hash = CAST(CAST('x' || left(md5(lower(split_part(address_key, '@', -1))), 4) AS bit(16)) AS int) / 2,
    recipient_hash = CAST(CAST('x' || left(md5(lower(address_key)), 4) AS bit(16)) AS int) / 2
FROM email_message AS message JOIN email_recipient ON message_id = message.id AND position = 0
WHERE message.id = delivery.id AND state <> 'SENT';

UPDATE delivery SET queued_by = notification.producer
FROM notification WHERE notification.id = delivery.id AND state <> 'SENT';

UPDATE delivery SET queued_by = notification.producer
FROM notification_message AS message JOIN notification ON notification.id = message.notification_id
WHERE message.id = delivery.id AND state <> 'SENT';

CREATE INDEX delivery_waiting ON delivery (channel, destination, priority, queued_by, due_at, id)
WHERE state = 'WAITING';

ALTER TABLE destination_health
    ADD COLUMN failing_since TIMESTAMPTZ,
    ADD COLUMN probed_at TIMESTAMPTZ,
    ADD COLUMN cause TEXT,
    ADD COLUMN fails_slowly BOOLEAN DEFAULT false NOT NULL,
    ADD COLUMN working_sender SMALLINT,
    ADD COLUMN failures JSONB DEFAULT '[]' NOT NULL
"""


def upgrade() -> None:
    run_sql(SQL)
