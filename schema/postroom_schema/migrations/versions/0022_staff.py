"""Staff have roles and sessions, keys can expire, and a tenant's audit entries can be listed."""

from postroom_schema.migrations.script import run_sql

revision = "0022"
down_revision = "0021"

SQL = """
ALTER TABLE api_key ADD COLUMN expires_at TIMESTAMP WITH TIME ZONE;

CREATE TABLE console_role (
    name TEXT NOT NULL,
    settings JSONB NOT NULL,
    CONSTRAINT console_role_pkey PRIMARY KEY (name)
);

ALTER TABLE console_token
    ALTER COLUMN key_id DROP NOT NULL,
    ADD COLUMN staff JSONB,
    ADD COLUMN preferred_level TEXT,
    ADD CONSTRAINT console_token_one_holder CHECK (num_nonnulls(key_id, staff) = 1);

CREATE INDEX audit_entry_tenant ON audit_entry (tenant, id) WHERE tenant IS NOT NULL;

CREATE INDEX audit_entry_several_tenants ON audit_entry (id) WHERE tenant IS NULL AND detail ? 'tenants'
"""


def upgrade() -> None:
    run_sql(SQL)
