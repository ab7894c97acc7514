"""Stores a received mail, unread, with an entry in the webhook inbox. Every way in ends here."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import TypeAdapter
from sqlalchemy import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.inbound import InboundStatus
from postroom_core.inbound.entry_writer import NewEntry, add_entries
from postroom_core.inbound.webhook_inbox import MAIL_KIND
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.tables import RECEIVED_MAIL
from postroom_core.tenants.scope import NO_TENANT
from postroom_schema.tables.inbound import inbound_content, inbound_message

# This is what SES takes, which is the most of any vendor.
MAX_MAIL_BYTES = 40 * 1024 * 1024
# Each recipient gets a copy, because each may belong to another tenant. One transaction stores at most this many copies
# of a mail of the largest size.
MAX_RECIPIENTS = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Checks:
    """What a vendor reports beside the mail. A result is a word of RFC 8601, such as `pass`, `fail` or `none`."""

    spf: str | None = None
    dkim: str | None = None
    dmarc: str | None = None
    spam: bool = False
    """True for a virus as well."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Envelope:
    """The payload of a mail's inbox entry. It is stored as JSON, so a new field needs a default."""

    recipient: str | None
    """None if the way in has no envelope, as with IMAP. The mail's headers then say whom it was for."""
    sender: str | None = None
    """It is empty for the null sender, and None if it is not known."""
    authserv_id: str | None = None
    """The server whose Authentication-Results header may vouch for the sender."""
    checks: Checks = Checks()
    problem: str | None = None
    """Why the mail is not whole, such as `too_large`. It is then kept for an operator without being read."""


ENVELOPE_JSON = TypeAdapter(Envelope)


@dataclass(frozen=True, slots=True)
class Arrival:
    source: str
    mail_id: bytes
    """It stays the same when the source brings the mail again, which is then stored once for each recipient."""
    envelopes: Sequence[Envelope]
    """There is at least one."""
    raw: bytes = field(repr=False)
    content_hash: bytes | None = None
    """Needed if a signature covers `mail_id` but not the mail."""


async def store_arrival(connection: AsyncConnection, keyring: KeyRing, arrival: Arrival) -> bool:
    """The caller commits, or rolls back if the result is False, which says that the id was used for other content."""
    entries = [
        NewEntry(
            MAIL_KIND,
            arrival.source,
            # A provider of the same name must not share its ids.
            b"\n".join((MAIL_KIND.encode(), _copy_name(arrival, position), arrival.mail_id)),
            ENVELOPE_JSON.dump_json(one),
            arrival.content_hash,
        )
        for position, one in enumerate(arrival.envelopes)
    ]
    if arrival.content_hash:
        # These copies are named by position. If the routes have changed before a retry, so have the positions.
        added = await add_entries(connection, keyring, entries[:1])
        if added[0].id and entries[1:]:
            added += await add_entries(connection, keyring, entries[1:])
    else:
        added = await add_entries(connection, keyring, entries)
    incomplete = any(one.problem for one in arrival.envelopes)
    for id in (one.id for one in added if one.id):
        row = {"status": InboundStatus.NEW, "source": arrival.source, "size": len(arrival.raw), "tenant": NO_TENANT}
        await connection.execute(insert(inbound_message), row | {"id": id, "incomplete": incomplete})
        sealed = RECEIVED_MAIL.seal(keyring, arrival.raw, id=id)
        await connection.execute(insert(inbound_content), {"id": id, "sealed_mail": sealed})
    return not any(one.conflicts for one in added)


def _copy_name(arrival: Arrival, position: int) -> bytes:
    # Whoever has seen such a signature could otherwise use it again, by naming another recipient.
    if arrival.content_hash:
        return b"%d" % position
    return (arrival.envelopes[position].recipient or "").lower().encode()
