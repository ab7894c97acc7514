"""Received mail, and the configuration that says where it comes from and where it goes."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, Integer, LargeBinary, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from postroom_schema.metadata import Moment, flag, metadata, one_of, partial_index, stamped
from postroom_schema.tables.email import email_message

# An entry of `inbound`. Its settings name environment variables and never hold credentials.
inbound_source = Table(
    "inbound_source",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", JSONB, nullable=False),
    stamped(),
    stamped("updated_at"),
)

inbound_route = Table(
    "inbound_route",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", JSONB, nullable=False),
    stamped("updated_at"),
    # The tenant that was deleted while the route named it. A new tenant of that name does not get the route's mail.
    Column("deleted_tenant", Text),
)

# A mail as one of its recipients got it. A bounce or a complaint is deleted from here once it has become an event.
inbound_message = Table(
    "inbound_message",
    metadata,
    # The id of its entry in the webhook inbox. There is no foreign key, because it may outlive the entry.
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    # The sent mail that it answers.
    Column("message_id", ForeignKey(email_message.c.id, ondelete="SET NULL")),
    stamped("received_at"),
    # When it was routed or rejected.
    Column("decided_at", Moment),
    Column("size", Integer, nullable=False),
    # True if a trusted server found that the domain in From sent it.
    flag("sender_verified"),
    # True if the way in could not store all of it. Unlike `reason`, this outlasts an operator's decision.
    flag("incomplete"),
    Column("status", Text, nullable=False),
    # The name of an entry of `inbound`, or the protocol by which the listener took it.
    Column("source", Text, nullable=False),
    # These are NULL while it is NEW.
    Column("kind", Text),
    Column("sender", Text),
    Column("sender_key", Text(collation="C")),
    # Why it is UNMATCHED or REJECTED.
    Column("reason", Text),
    Column("matched_by", Text),
    Column("route", Text),
    # The producer that may read it once it is ROUTED.
    Column("producer", Text),
    # The producer of its route, who may read it too. It differs for a reply that came to another producer's route.
    Column("route_producer", Text),
    Column("linked_table", Text),
    Column("linked_id", Text),
    # Empty until a message or a route says whose it is.
    Column("tenant", Text, nullable=False, server_default=""),
    one_of("status", "NEW", "ROUTED", "UNMATCHED", "REJECTED"),
    Index("inbound_message_status", "status", "id"),
    partial_index("inbound_message_unrouted", "id", where="status <> 'ROUTED'"),
    Index("inbound_message_tenant", "tenant", "id"),
    Index("inbound_message_received", "received_at"),
    partial_index("inbound_message_decided", "decided_at", where="decided_at IS NOT NULL"),
    partial_index("inbound_message_message", "message_id", where="message_id IS NOT NULL"),
    partial_index("inbound_message_sender", "sender_key", "id", where="sender_key IS NOT NULL"),
    partial_index("inbound_message_route", "route", "id", where="route IS NOT NULL"),
    partial_index("inbound_message_producer", "producer", "id", where="producer IS NOT NULL"),
    partial_index("inbound_message_route_producer", "route_producer", "id", where="route_producer IS NOT NULL"),
    partial_index("inbound_message_linked", "linked_table", "linked_id", where="linked_id IS NOT NULL"),
)

inbound_content = Table(
    "inbound_content",
    metadata,
    Column("id", ForeignKey(inbound_message.c.id, ondelete="CASCADE"), primary_key=True),
    # The bytes as they arrived.
    Column("sealed_mail", LargeBinary, nullable=False),
    # Its subject, addresses and threading ids, so that these can be read without the whole mail. NULL while it is NEW.
    Column("sealed_heading", LargeBinary),
    # True if it answers or returns SECURITY mail, and so may quote it. It stays true if the mail is routed elsewhere.
    flag("short_lived"),
    partial_index("inbound_content_short_lived", "id", where="short_lived"),
)

# A sent mail that answers a received one.
email_answer = Table(
    "email_answer",
    metadata,
    Column("message_id", ForeignKey(email_message.c.id, ondelete="CASCADE"), primary_key=True),
    Column("inbound_id", ForeignKey(inbound_message.c.id, ondelete="CASCADE"), nullable=False),
    Index("email_answer_inbound", "inbound_id"),
)
