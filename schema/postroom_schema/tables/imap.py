"""Who polls each IMAP mailbox, and how far it has been read."""

from sqlalchemy import BigInteger, Column, ForeignKey, Integer, LargeBinary, Table, Text, Uuid

from postroom_schema.metadata import Moment, flag, metadata, stamped
from postroom_schema.tables.inbound import inbound_source

# The state of an entry of `inbound` that has the kind `imap`.
imap_poll = Table(
    "imap_poll",
    metadata,
    Column("source", ForeignKey(inbound_source.c.name, ondelete="CASCADE"), primary_key=True),
    # It is new for each poll, and NULL between polls.
    Column("lease", Uuid),
    # The end of the lease during a poll, and otherwise the time of the next poll.
    stamped("due_at"),
    # The entry's `updated_at` at the last poll, so that a changed entry is due at once.
    Column("source_updated_at", Moment),
    # The start of the last poll that read to the end of the folder.
    Column("polled_at", Moment),
    # These are NULL if the last poll succeeded. The text holds no address and no secret.
    Column("failing_since", Moment),
    Column("error_code", Text),
    Column("error", Text),
    # The cursor that it last used.
    Column("mailbox", LargeBinary),
)

# It belongs to the folder and not to the entry, so that renaming an entry keeps it, and another folder starts afresh.
imap_cursor = Table(
    "imap_cursor",
    metadata,
    # A hash of the host, the user and the folder.
    Column("mailbox", LargeBinary, primary_key=True),
    Column("uid_validity", BigInteger, nullable=False),
    Column("last_uid", BigInteger, nullable=False),
    # Mail that reached the server before this is not read.
    Column("starts_at", Moment, nullable=False),
    stamped("used_at"),
)

# The inbox entries' hashes expire, but a folder may have to be read again years later.
imap_stored_mail = Table(
    "imap_stored_mail",
    metadata,
    Column("mailbox", ForeignKey(imap_cursor.c.mailbox, ondelete="CASCADE"), primary_key=True),
    Column("sha256", LargeBinary, primary_key=True),
)

# A mail behind the cursor that still needs work.
imap_pending_mail = Table(
    "imap_pending_mail",
    metadata,
    Column("mailbox", ForeignKey(imap_cursor.c.mailbox, ondelete="CASCADE"), primary_key=True),
    Column("uid", BigInteger, primary_key=True),
    # True if it has yet to be marked, moved or deleted, and false if it has yet to be fetched.
    flag("stored"),
    Column("failures", Integer, nullable=False, server_default="0"),
    stamped("due_at"),
)
