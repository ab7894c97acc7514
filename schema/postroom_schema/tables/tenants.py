"""Tenants, and the column by which other tables belong to one."""

from sqlalchemy import BigInteger, Column, Index, Table, Text, text
from sqlalchemy.dialects.postgresql import JSONB

from postroom_schema.metadata import flag, metadata, partial_index, stamped

# The default tenant has no row.
tenant = Table(
    "tenant",
    metadata,
    Column("name", Text, primary_key=True),
    # True while its data is being erased. Its commands are refused meanwhile.
    flag("deleting"),
    # The rest of its configuration entry.
    Column("settings", JSONB, nullable=False),
    # These repeat what `settings` says, so that an index can tell whether any tenant has a given one.
    Column("brand", Text),
    Column("provider", Text),
    Column("sender", Text),
    Column("sender_domain", Text),
    # A delivery id, taken when it was added. A link or a token with a lower one is of an earlier tenant of this name.
    Column("first_id", BigInteger, nullable=False, server_default=text("nextval('delivery_id_seq')")),
    stamped(),
    stamped("updated_at"),
    *(Index(f"tenant_{column}", column, "name") for column in ("brand", "provider", "sender", "sender_domain")),
    partial_index("tenant_deleting", "name", where="deleting"),
)


def tenant_column() -> Column[str]:
    """There is no foreign key, because checking one would lock the tenant's row for every mail."""
    return Column("tenant", Text, nullable=False, server_default="default")


def tenant_index(table: str) -> Index:
    """It leaves out the default tenant, so it costs an installation without tenants nothing."""
    return partial_index(f"{table}_tenant", "tenant", "id", where="tenant <> 'default'")
