"""What the figures on the console's home page are read from."""

from sqlalchemy import Column, Index, Integer, Table, text

from postroom_schema.metadata import Moment, metadata
from postroom_schema.tables.delivery import delivery

# One entry for each delivery, written when it ends. Those that are recorded together share a key.
Index(
    "delivery_finished",
    delivery.c.channel,
    delivery.c.state,
    delivery.c.finished_at,
    postgresql_where=text("finished_at IS NOT NULL"),
)

# Filled in the background, so that sending writes nothing here. A minute without mail has no row.
email_sent_count = Table(
    "email_sent_count",
    metadata,
    Column("minute", Moment, primary_key=True),
    Column("sent", Integer, nullable=False),
)
