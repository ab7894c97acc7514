"""Notifications, what was decided for each recipient, and the deliveries that followed."""

from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB

from postroom_schema.metadata import Moment, metadata, partial_index, stamped
from postroom_schema.tables.delivery import delivery
from postroom_schema.tables.email import email_message
from postroom_schema.tables.tenants import tenant_column, tenant_index
from postroom_schema.tables.users import notification_user

# A notification's own delivery is its fan-out.
notification = Table(
    "notification",
    metadata,
    Column("id", ForeignKey(delivery.c.id, ondelete="CASCADE"), primary_key=True),
    Column("fanned_out_at", Moment),
    Column("reached", Integer, nullable=False, server_default="0"),
    Column("topic", Text, nullable=False),
    Column("severity", Text, nullable=False),
    Column("producer", Text, nullable=False),
    Column("idempotency_key", Text(collation="C")),
    Column("linked_table", Text),
    Column("linked_id", Text),
    Column("source", Text),
    # The recipients that are not single users, such as role:admin.
    Column("groups", ARRAY(Text), nullable=False),
    # Where the fan-out resumes: the recipients still to do, and the last user done of the first of them.
    # Unlike the `user_id` columns, these hold plain user ids.
    Column("remaining", ARRAY(Text), nullable=False),
    Column("resume_after", Text),
    Column("sealed_command", LargeBinary),
    tenant_column(),
    tenant_index("notification"),
    CheckConstraint("(fanned_out_at IS NULL) = (sealed_command IS NOT NULL)", name="command_kept_until_done"),
    Index("notification_by_topic", "topic", "id"),
    Index("notification_aging", "topic", "fanned_out_at"),
    partial_index("notification_key", "idempotency_key", where="idempotency_key IS NOT NULL"),
    partial_index("notification_linked", "linked_table", "linked_id", where="linked_id IS NOT NULL"),
)

notification_recipient = Table(
    "notification_recipient",
    metadata,
    # The primary key gives a user one delivery for each channel, even if they are named twice or a chunk is repeated.
    Column("notification_id", ForeignKey(notification.c.id, ondelete="CASCADE"), primary_key=True),
    Column("user_id", ForeignKey(notification_user.c.user_id, ondelete="CASCADE"), primary_key=True),
    # When the notification fell due. Dedup windows are measured from this time.
    Column("due_at", Moment, nullable=False),
    # A keyed hash of the topic and the dedup key. It is NULL if nothing went out, since nothing could be repeated.
    Column("dedup_hash", LargeBinary),
    Column("decisions", JSONB, nullable=False),
    Index("notification_recipient_user", "user_id", "notification_id"),
    partial_index("notification_recipient_dedup", "dedup_hash", "user_id", "due_at", where="dedup_hash IS NOT NULL"),
)

# A message to one user on any channel except email, whose messages are in email_message.
notification_message = Table(
    "notification_message",
    metadata,
    Column("id", ForeignKey(delivery.c.id, ondelete="CASCADE"), primary_key=True),
    stamped(),
    # NULL for a digest.
    Column("notification_id", BigInteger),
    # There is no foreign key, because the device may be gone by the time that the message is due.
    Column("device_id", BigInteger),
    Column("user_id", ForeignKey(notification_user.c.user_id), nullable=False),
    Column("topic", Text, nullable=False),
    Column("sealed_content", LargeBinary, nullable=False),
    # The reason why it was not sent when it fell due.
    Column("withheld", Text),
    Index("notification_message_user", "user_id"),
    Index("notification_message_aging", "topic", "created_at"),
)

# Links a mail that a notification or a digest caused to its user and topic.
notification_mail = Table(
    "notification_mail",
    metadata,
    Column("message_id", ForeignKey(email_message.c.id, ondelete="CASCADE"), primary_key=True),
    # NULL once the user has been erased.
    Column("user_id", ForeignKey(notification_user.c.user_id, ondelete="SET NULL")),
    Column("topic", Text, nullable=False),
    Index("notification_mail_user", "user_id", "topic"),
)

# A digest's own delivery falls due at the end of the hour or the day, and closes the digest.
digest = Table(
    "digest",
    metadata,
    Column("id", ForeignKey(delivery.c.id, ondelete="CASCADE"), primary_key=True),
    Column("closes_at", Moment, nullable=False),
    Column("user_id", ForeignKey(notification_user.c.user_id), nullable=False),
    Column("topic", Text, nullable=False),
    Column("channel", Text, nullable=False),
    # NULL while it is open.
    Column("decision", JSONB),
    partial_index("digest_open", "user_id", "topic", "channel", "closes_at", where="decision IS NULL", unique=True),
    Index("digest_user", "user_id"),
    Index("digest_aging", "topic", "closes_at"),
)

digest_item = Table(
    "digest_item",
    metadata,
    Column("digest_id", ForeignKey(digest.c.id, ondelete="CASCADE"), primary_key=True),
    Column("notification_id", BigInteger, primary_key=True),
    Column("sealed_content", LargeBinary, nullable=False),
)

in_app_inbox = Table(
    "in_app_inbox",
    metadata,
    Column("user_id", ForeignKey(notification_user.c.user_id, ondelete="CASCADE"), primary_key=True),
    # Writers take turns on this row, so positions are committed in order and a stream that resumes misses none.
    Column("last_position", BigInteger, nullable=False),
)

in_app_item = Table(
    "in_app_item",
    metadata,
    Column("id", ForeignKey(notification_message.c.id, ondelete="CASCADE"), primary_key=True),
    Column("position", BigInteger, nullable=False),
    stamped(),
    Column("read_at", Moment),
    Column("clicked_at", Moment),
    Column("dismissed_at", Moment),
    Column("user_id", Text(collation="C"), nullable=False),
    UniqueConstraint("user_id", "position"),
    partial_index("in_app_item_unread", "user_id", "position", where="read_at IS NULL AND dismissed_at IS NULL"),
)
