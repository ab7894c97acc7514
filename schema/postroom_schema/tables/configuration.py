"""The counter that tells replicas when configured rows have changed."""

from sqlalchemy import BigInteger, Boolean, CheckConstraint, Column, Table, true

from postroom_schema.metadata import metadata

configuration_revision = Table(
    "configuration_revision",
    metadata,
    Column("only_row", Boolean, primary_key=True, server_default=true()),
    Column("revision", BigInteger, nullable=False),
    CheckConstraint("only_row", name="single"),
)
