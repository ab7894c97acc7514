"""Status events and those who subscribe to them."""

from sqlalchemy import Boolean, Column, ForeignKey, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from postroom_schema.metadata import metadata, stamped
from postroom_schema.tables.delivery import delivery

endpoint = Table(
    "endpoint",
    metadata,
    Column("name", Text, primary_key=True),
    Column("enabled", Boolean, nullable=False),
    # The rest of its configuration entry. The secret is only ever a variable's name.
    Column("settings", JSONB, nullable=False),
    stamped("updated_at"),
)

# A row for each event and endpoint; the delivery's destination names the endpoint.
status_event = Table(
    "status_event",
    metadata,
    Column("id", ForeignKey(delivery.c.id, ondelete="CASCADE"), primary_key=True),
    Column("type", Text, nullable=False),
    # The very text that is sent, so that every attempt is the same.
    Column("body", Text, nullable=False),
)
