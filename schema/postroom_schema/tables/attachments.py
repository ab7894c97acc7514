"""The bytes of attachments. Their names and types are in the message's encrypted content."""

from sqlalchemy import CheckConstraint, Column, ForeignKey, Index, LargeBinary, SmallInteger, Table, Text, text

from postroom_schema.metadata import Moment, metadata
from postroom_schema.tables.email import email_message

email_attachment = Table(
    "email_attachment",
    metadata,
    Column("message_id", ForeignKey(email_message.c.id, ondelete="CASCADE"), primary_key=True),
    Column("position", SmallInteger, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

# Every object that may exist in the bucket.
email_attachment_object = Table(
    "email_attachment_object",
    metadata,
    Column("key", Text, primary_key=True),
    # NULL before the message is stored and after it is deleted.
    Column("message_id", ForeignKey(email_message.c.id, ondelete="SET NULL")),
    Column("position", SmallInteger),
    # From then on, an object without a message is deleted.
    Column("sweep_after", Moment, nullable=False),
    CheckConstraint("message_id IS NULL OR position IS NOT NULL", name="placed"),
    Index("email_attachment_object_message", "message_id", "position", unique=True),
    Index("email_attachment_object_abandoned", "sweep_after", postgresql_where=text("message_id IS NULL")),
)
