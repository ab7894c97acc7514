"""Who is signed in to the console."""

from sqlalchemy import Column, ForeignKey, LargeBinary, Table, Text

from postroom_schema.metadata import Moment, metadata, one_of
from postroom_schema.tables.access import api_key

# A link is traded, once, for a session.
console_token = Table(
    "console_token",
    metadata,
    Column("key_id", ForeignKey(api_key.c.id, ondelete="CASCADE"), nullable=False),
    Column("expires_at", Moment, nullable=False),
    Column("sha256", LargeBinary, primary_key=True),
    Column("kind", Text, nullable=False),
    one_of("kind", "session", "link"),
)
