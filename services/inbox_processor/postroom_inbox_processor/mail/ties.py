"""Finds the sent mail that a received mail is about: by a signed token, or else by its threading headers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.email.tokens import Token
from postroom_core.mime.heading import Heading

# A client that submits over SMTP chooses its own Message-ID, and may give all its mail the same one.
_MOST_WITH_ONE_ID = 1000
# An SMTP server's queue id is shorter than this, and other servers use the same ones.
_SHORTEST_PROVIDER_ID = 20


@dataclass(frozen=True, slots=True)
class SentMail:
    id: int
    rfc_message_id: str
    tenant: str
    producer: str
    linked_table: str | None
    linked_id: str | None
    provider: str
    """That of the latest attempt that may have reached somebody."""
    attempted_at: datetime
    is_security: bool
    went_to_sender: bool
    """Whether the received mail's From is one of its recipients."""


_COLUMNS = """
    message.id, rfc_message_id, tenant, producer, linked_table, linked_id, attempt.provider, attempt.started_at,
    category = 'SECURITY',
    EXISTS (
        SELECT FROM email_recipient
        WHERE message_id = message.id AND address_key = :sender AND status IS DISTINCT FROM 'SUPPRESSED'
    )
"""
_ATTEMPT = """LATERAL (
    SELECT provider, started_at FROM delivery_attempt WHERE delivery_id = message.id
    ORDER BY coalesce(outcome IN ('accepted', 'unknown'), true) DESC, number DESC LIMIT 1
) AS attempt"""
_BY_ID = text(f"SELECT {_COLUMNS} FROM email_message AS message, {_ATTEMPT} WHERE message.id = :id")
# SES and others replace the Message-ID with one that begins with the id that they answered the send with.
_BY_MESSAGE_IDS = text(f"""
    SELECT named.rank, {_COLUMNS}
    FROM unnest(CAST(:ids AS text[]), CAST(:provider_ids AS text[])) WITH ORDINALITY AS named (id, provider_id, rank),
    LATERAL (
        (SELECT id FROM email_message WHERE rfc_message_id = named.id COLLATE "C" LIMIT {_MOST_WITH_ONE_ID})
        UNION
        (SELECT delivery_id FROM delivery_attempt
         WHERE provider_message_id IN (named.provider_id, named.id) LIMIT {_MOST_WITH_ONE_ID})
    ) AS found
    JOIN email_message AS message ON message.id = found.id, {_ATTEMPT}
    ORDER BY named.rank, message.id DESC
""")


async def find_by_token(connection: AsyncConnection, token: Token, sender_key: str | None) -> SentMail | None:
    row = (await connection.execute(_BY_ID, {"id": token.message_id, "sender": sender_key})).first()
    return SentMail(*row) if row and token.belongs_to(row.rfc_message_id) else None


async def find_by_headers(
    connection: AsyncConnection, heading: Heading, sender_key: str | None, only_tenant: str | None
) -> Sequence[SentMail]:
    """Returns the mail that has the nearest id, newest first. Among that, mail that went to the sender is preferred."""
    ids = list(dict.fromkeys((*heading.in_reply_to, *reversed(heading.references))))
    if not ids:
        return []
    local_parts = [id.strip("<>").rpartition("@")[0] for id in ids]
    provider_ids = [one if len(one) >= _SHORTEST_PROVIDER_ID else None for one in local_parts]
    by_rank = defaultdict(list)
    values = {"ids": ids, "provider_ids": provider_ids, "sender": sender_key}
    for rank, *columns in await connection.execute(_BY_MESSAGE_IDS, values):
        if only_tenant in (None, (sent := SentMail(*columns)).tenant):
            by_rank[rank].append(sent)
    nearest = next(iter(by_rank.values()), [])
    return [sent for sent in nearest if sent.went_to_sender] or nearest
