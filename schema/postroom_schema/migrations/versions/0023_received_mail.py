"""Mail can be received, routed and answered."""

from postroom_schema.migrations.script import run_sql

revision = "0023"
down_revision = "0022"

SQL = """
CREATE TABLE inbound_source (
    name TEXT NOT NULL,
    settings JSONB NOT NULL,
    created_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    updated_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    CONSTRAINT inbound_source_pkey PRIMARY KEY (name)
);

CREATE TABLE imap_poll (
    source TEXT NOT NULL,
    lease UUID,
    due_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    source_updated_at TIMESTAMP WITH TIME ZONE,
    polled_at TIMESTAMP WITH TIME ZONE,
    failing_since TIMESTAMP WITH TIME ZONE,
    error_code TEXT,
    error TEXT,
    mailbox BYTEA,
    CONSTRAINT imap_poll_pkey PRIMARY KEY (source),
    CONSTRAINT imap_poll_source_fkey FOREIGN KEY(source) REFERENCES inbound_source (name) ON DELETE CASCADE
);

CREATE TABLE imap_cursor (
    mailbox BYTEA NOT NULL,
    uid_validity BIGINT NOT NULL,
    last_uid BIGINT NOT NULL,
    starts_at TIMESTAMP WITH TIME ZONE NOT NULL,
    used_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    CONSTRAINT imap_cursor_pkey PRIMARY KEY (mailbox)
);

CREATE TABLE imap_stored_mail (
    mailbox BYTEA NOT NULL,
    sha256 BYTEA NOT NULL,
    CONSTRAINT imap_stored_mail_pkey PRIMARY KEY (mailbox, sha256),
    CONSTRAINT imap_stored_mail_mailbox_fkey FOREIGN KEY(mailbox) REFERENCES imap_cursor (mailbox) ON DELETE CASCADE
);

CREATE TABLE imap_pending_mail (
    mailbox BYTEA NOT NULL,
    uid BIGINT NOT NULL,
    stored BOOLEAN DEFAULT false NOT NULL,
    failures INTEGER DEFAULT '0' NOT NULL,
    due_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    CONSTRAINT imap_pending_mail_pkey PRIMARY KEY (mailbox, uid),
    CONSTRAINT imap_pending_mail_mailbox_fkey FOREIGN KEY(mailbox) REFERENCES imap_cursor (mailbox) ON DELETE CASCADE
);

CREATE TABLE inbound_route (
    name TEXT NOT NULL,
    settings JSONB NOT NULL,
    updated_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    deleted_tenant TEXT,
    CONSTRAINT inbound_route_pkey PRIMARY KEY (name)
);

CREATE TABLE inbound_message (
    id BIGINT NOT NULL,
    message_id BIGINT,
    received_at TIMESTAMP WITH TIME ZONE DEFAULT now() NOT NULL,
    decided_at TIMESTAMP WITH TIME ZONE,
    size INTEGER NOT NULL,
    sender_verified BOOLEAN DEFAULT false NOT NULL,
    incomplete BOOLEAN DEFAULT false NOT NULL,
    status TEXT NOT NULL,
    source TEXT NOT NULL,
    kind TEXT,
    sender TEXT,
    sender_key TEXT COLLATE "C",
    reason TEXT,
    matched_by TEXT,
    route TEXT,
    producer TEXT,
    route_producer TEXT,
    linked_table TEXT,
    linked_id TEXT,
    tenant TEXT DEFAULT '' NOT NULL,
    CONSTRAINT inbound_message_pkey PRIMARY KEY (id),
    CONSTRAINT inbound_message_status_known CHECK (status IN ('NEW', 'ROUTED', 'UNMATCHED', 'REJECTED')),
    CONSTRAINT inbound_message_message_id_fkey FOREIGN KEY(message_id)
        REFERENCES email_message (id) ON DELETE SET NULL
);

CREATE INDEX inbound_message_decided ON inbound_message (decided_at) WHERE decided_at IS NOT NULL;

CREATE INDEX inbound_message_linked ON inbound_message (linked_table, linked_id) WHERE linked_id IS NOT NULL;

CREATE INDEX inbound_message_message ON inbound_message (message_id) WHERE message_id IS NOT NULL;

CREATE INDEX inbound_message_producer ON inbound_message (producer, id) WHERE producer IS NOT NULL;

CREATE INDEX inbound_message_received ON inbound_message (received_at);

CREATE INDEX inbound_message_route ON inbound_message (route, id) WHERE route IS NOT NULL;

CREATE INDEX inbound_message_route_producer ON inbound_message (route_producer, id) WHERE route_producer IS NOT NULL;

CREATE INDEX inbound_message_sender ON inbound_message (sender_key, id) WHERE sender_key IS NOT NULL;

CREATE INDEX inbound_message_status ON inbound_message (status, id);

CREATE INDEX inbound_message_tenant ON inbound_message (tenant, id);

CREATE INDEX inbound_message_unrouted ON inbound_message (id) WHERE status <> 'ROUTED';

CREATE TABLE inbound_content (
    id BIGINT NOT NULL,
    sealed_mail BYTEA NOT NULL,
    sealed_heading BYTEA,
    short_lived BOOLEAN DEFAULT false NOT NULL,
    CONSTRAINT inbound_content_pkey PRIMARY KEY (id),
    CONSTRAINT inbound_content_id_fkey FOREIGN KEY(id)
        REFERENCES inbound_message (id) ON DELETE CASCADE
);

CREATE INDEX inbound_content_short_lived ON inbound_content (id) WHERE short_lived;

CREATE TABLE email_answer (
    message_id BIGINT NOT NULL,
    inbound_id BIGINT NOT NULL,
    CONSTRAINT email_answer_pkey PRIMARY KEY (message_id),
    CONSTRAINT email_answer_message_id_fkey FOREIGN KEY(message_id)
        REFERENCES email_message (id) ON DELETE CASCADE,
    CONSTRAINT email_answer_inbound_id_fkey FOREIGN KEY(inbound_id)
        REFERENCES inbound_message (id) ON DELETE CASCADE
);

CREATE INDEX email_answer_inbound ON email_answer (inbound_id)
"""


def upgrade() -> None:
    run_sql(SQL)
