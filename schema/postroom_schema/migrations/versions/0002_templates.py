"""Templates, brands and attachments."""

from postroom_schema.migrations.script import run_sql

revision = "0002"
down_revision = "0001"

SQL = """
CREATE TABLE brand (
    name TEXT NOT NULL,
    is_default BOOLEAN NOT NULL,
    settings JSONB NOT NULL,
    updated_at TIMESTAMPTZ DEFAULT now() NOT NULL,
    CONSTRAINT brand_pkey PRIMARY KEY (name)
);

CREATE UNIQUE INDEX brand_one_default ON brand (is_default) WHERE is_default;

CREATE TABLE record_table (
    name TEXT NOT NULL,
    fields JSONB NOT NULL,
    CONSTRAINT record_table_pkey PRIMARY KEY (name)
);

CREATE TABLE template (
    name TEXT NOT NULL,
    label TEXT,
    category TEXT NOT NULL,
    brand TEXT,
    owner TEXT,
    edit_permission TEXT,
    default_locale TEXT NOT NULL,
    created_at TIMESTAMPTZ DEFAULT now() NOT NULL,
    CONSTRAINT template_pkey PRIMARY KEY (name),
    CONSTRAINT template_category_known CHECK (category IN ('TRANSACTIONAL', 'SECURITY', 'NOTIFICATION', 'MARKETING')),
    CONSTRAINT template_edit_permission_known CHECK (edit_permission IN ('manage', 'admin')),
    CONSTRAINT template_brand_fkey FOREIGN KEY(brand) REFERENCES brand (name)
);

CREATE TABLE template_version (
    template TEXT NOT NULL,
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    locale TEXT NOT NULL,
    kind TEXT NOT NULL,
    subject TEXT NOT NULL,
    preheader TEXT,
    body TEXT NOT NULL,
    text TEXT,
    variables JSONB NOT NULL,
    sample JSONB,
    created_at TIMESTAMPTZ DEFAULT now() NOT NULL,
    created_by TEXT NOT NULL,
    activated_at TIMESTAMPTZ,
    phi_approved_at TIMESTAMPTZ,
    phi_approved_by TEXT,
    CONSTRAINT template_version_pkey PRIMARY KEY (template, number),
    CONSTRAINT template_version_status_known CHECK (status IN ('DRAFT', 'ACTIVE', 'RETIRED')),
    CONSTRAINT template_version_kind_known CHECK (kind IN ('markdown', 'mjml', 'html')),
    CONSTRAINT template_version_activation_dated CHECK (status <> 'ACTIVE' OR activated_at IS NOT NULL),
    CONSTRAINT template_version_approval_whole CHECK ((phi_approved_by IS NULL) = (phi_approved_at IS NULL)),
    CONSTRAINT template_version_template_fkey FOREIGN KEY(template) REFERENCES template (name)
);

CREATE UNIQUE INDEX template_version_one_active ON template_version (template, locale) WHERE status = 'ACTIVE';

CREATE TABLE email_attachment (
    message_id BIGINT NOT NULL,
    position SMALLINT NOT NULL,
    sealed BYTEA NOT NULL,
    CONSTRAINT email_attachment_pkey PRIMARY KEY (message_id, position),
    CONSTRAINT email_attachment_message_id_fkey FOREIGN KEY(message_id) REFERENCES email_message (id) ON DELETE CASCADE
);

CREATE TABLE email_attachment_object (
    key TEXT NOT NULL,
    message_id BIGINT,
    position SMALLINT,
    sweep_after TIMESTAMPTZ NOT NULL,
    CONSTRAINT email_attachment_object_pkey PRIMARY KEY (key),
    CONSTRAINT email_attachment_object_placed CHECK (message_id IS NULL OR position IS NOT NULL),
    CONSTRAINT email_attachment_object_message_id_fkey FOREIGN KEY(message_id)
        REFERENCES email_message (id) ON DELETE SET NULL
);

CREATE INDEX email_attachment_object_abandoned ON email_attachment_object (sweep_after) WHERE message_id IS NULL;

CREATE UNIQUE INDEX email_attachment_object_message ON email_attachment_object (message_id, position)
"""


def upgrade() -> None:
    run_sql(SQL)
