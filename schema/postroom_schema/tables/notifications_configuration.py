"""Topics, and the accounts through which channels send."""

from sqlalchemy import Boolean, Column, Integer, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from postroom_schema.metadata import metadata, stamped

notification_topic = Table(
    "notification_topic",
    metadata,
    Column("name", Text, primary_key=True),
    # Taken out of the configuration. It refuses new commands; what it has stored runs its course.
    Column("retired", Boolean, nullable=False),
    Column("retention_days", Integer, nullable=False),
    Column("settings", JSONB, nullable=False),
    stamped("updated_at"),
)

# Push apps too. Credentials are only ever variable names.
channel_account = Table(
    "channel_account",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("settings", JSONB, nullable=False),
    stamped("updated_at"),
)
