"""Tenants. Everything that is stored already belongs to the default one, which rewrites no row."""

from postroom_schema.migrations.script import run_sql

revision = "0019"
down_revision = "0018"

SQL = """
CREATE TABLE tenant (
    name TEXT NOT NULL,
    deleting BOOLEAN DEFAULT false NOT NULL,
    settings JSONB NOT NULL,
    brand TEXT,
    provider TEXT,
    sender TEXT,
    sender_domain TEXT,
    first_id BIGINT DEFAULT nextval('delivery_id_seq') NOT NULL,
    created_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    updated_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    CONSTRAINT tenant_pkey PRIMARY KEY (name)
);

CREATE INDEX tenant_brand ON tenant (brand, name);

CREATE INDEX tenant_provider ON tenant (provider, name);

CREATE INDEX tenant_sender ON tenant (sender, name);

CREATE INDEX tenant_sender_domain ON tenant (sender_domain, name);

CREATE INDEX tenant_deleting ON tenant (name) WHERE deleting;

ALTER TABLE delivery ADD COLUMN tenant TEXT DEFAULT 'default' NOT NULL;

CREATE INDEX delivery_tenant_unsent ON delivery (tenant, channel, state, id)
    WHERE tenant <> 'default' AND state IN ('DEAD_LETTER', 'SUPPRESSED', 'CANCELLED', 'EXPIRED');

ALTER TABLE email_message ADD COLUMN tenant TEXT DEFAULT 'default' NOT NULL;

CREATE INDEX email_message_tenant ON email_message (tenant, id) WHERE tenant <> 'default';

CREATE TABLE email_tenant_count (
    tenant TEXT NOT NULL,
    hour TIMESTAMP WITH TIME ZONE NOT NULL,
    type TEXT NOT NULL,
    total BIGINT NOT NULL,
    CONSTRAINT email_tenant_count_pkey PRIMARY KEY (tenant, hour, type)
);

INSERT INTO email_tenant_count (tenant, hour, type, total)
SELECT 'default', date_trunc('hour', minute, 'UTC'), 'SENT', sum(sent) FROM email_sent_count GROUP BY 2
UNION ALL
SELECT 'default', hour, type, sum(events) FROM email_event_count
WHERE hour > now() - interval '8 days' AND type IN ('DELIVERED', 'BOUNCED', 'COMPLAINED') GROUP BY 2, 3;

ALTER TABLE notification ADD COLUMN tenant TEXT DEFAULT 'default' NOT NULL;

CREATE INDEX notification_tenant ON notification (tenant, id) WHERE tenant <> 'default';

ALTER TABLE notification_user ADD COLUMN claimed BOOLEAN DEFAULT false NOT NULL;

ALTER TABLE command_refusal ADD COLUMN tenant TEXT DEFAULT 'default' NOT NULL;

CREATE INDEX command_refusal_tenant ON command_refusal (tenant, id) WHERE tenant <> 'default';

ALTER TABLE suppression ADD COLUMN tenant TEXT DEFAULT 'default' NOT NULL;

CREATE INDEX suppression_tenant ON suppression (tenant, id) WHERE tenant <> 'default';

CREATE INDEX suppression_tenants_address ON suppression (split_part(address_key, chr(31), 3)) WHERE address_key < ' ';

ALTER TABLE suppression_import ADD COLUMN tenant TEXT DEFAULT 'default' NOT NULL,
    ADD COLUMN shares_bounces BOOLEAN DEFAULT true NOT NULL;

ALTER TABLE parked_command ADD COLUMN tenant TEXT DEFAULT 'default' NOT NULL, ADD COLUMN allowed_tenants TEXT[];

CREATE INDEX delivery_tenant_events ON delivery (tenant, id)
    WHERE tenant <> 'default' AND channel IN ('status_event', 'webhook_inbox');

ALTER TABLE idempotency_key ADD COLUMN tenant TEXT;

CREATE INDEX idempotency_key_tenant ON idempotency_key (tenant) WHERE tenant <> 'default';

ALTER TABLE upload ADD COLUMN tenant TEXT;

CREATE INDEX upload_tenant ON upload (tenant) WHERE tenant IS NOT NULL;

ALTER TABLE audit_entry ADD COLUMN tenant TEXT;

ALTER TABLE api_key ADD COLUMN tenants TEXT[], DROP CONSTRAINT api_key_permissions_known,
    ADD CONSTRAINT api_key_permissions_known
        CHECK (cardinality(permissions) > 0 AND permissions <@ ARRAY['view', 'send', 'support', 'manage', 'admin'])
"""


def upgrade() -> None:
    run_sql(SQL)
