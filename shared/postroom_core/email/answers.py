"""Finds the received mail that a command answers, decides whether it may be answered, and links the two."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import MAX_SUBJECT_LENGTH, RFC_MESSAGE_ID, Email, LinkedRecord
from postroom.headers import MAX_WORD_LENGTH
from postroom.results import Reason, Refusal
from postroom_core.email.content import ContentSealer
from postroom_core.email.subjects import SUBJECT_COLUMNS, open_subject
from postroom_core.mime.heading import HEADING_JSON, Heading
from postroom_core.mime.reports.model import MailKind
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.bulk_insert import insert_rows
from postroom_core.storage.tables import HEADINGS
from postroom_schema.tables.inbound import email_answer

MAX_ANSWERS_TO_A_MAIL = 10
# A robot that does not mark its mail as automatic would otherwise exchange answers with the producer for ever.
MAX_DAILY_ANSWERS_TO_A_SENDER = 50

_USABLE_ID = re.compile(RFC_MESSAGE_ID)

_ANSWERABLE = """
    received.status = 'ROUTED' AND :producer IN (received.producer, received.route_producer)
    AND received.tenant = :tenant
"""
_ANSWERS = """
    (SELECT count(*) FROM email_answer WHERE inbound_id = received.id) AS to_mail,
    (SELECT count(*) FROM inbound_message AS other
     JOIN email_answer AS answer ON answer.inbound_id = other.id JOIN delivery ON delivery.id = answer.message_id
     WHERE other.sender_key = received.sender_key AND other.tenant = received.tenant
       AND delivery.created_at > now() - interval '24 hours') AS to_sender
"""
_FIND = text(f"""
    SELECT id, kind, sender_key, message_id, linked_table, linked_id, sealed_heading, short_lived, {_ANSWERS}
    FROM inbound_message AS received JOIN inbound_content USING (id) WHERE id = :id AND {_ANSWERABLE}
""")
_UNCLASSIFIED_ORIGINAL = text(f"""
    SELECT id, {SUBJECT_COLUMNS}, CASE WHEN sealed_subject IS NULL THEN sealed END AS sealed
    FROM email_message LEFT JOIN email_content ON message_id = id
    WHERE id = :id AND NOT classified AND category <> 'SECURITY'
      AND EXISTS (SELECT FROM email_recipient WHERE message_id = :id AND address_key = :sender)
""")
_LOCK_SENDERS = text("""
    SELECT pg_advisory_xact_lock(key) FROM (
        SELECT DISTINCT hashtextextended('answers to ' || sender, 0) AS key
        FROM unnest(CAST(:senders AS text[])) AS sender ORDER BY 1
    ) AS ordered
""")
_LOCK_AND_COUNT = text(f"""
    SELECT {_ANSWERS} FROM inbound_message AS received WHERE id = :id AND {_ANSWERABLE} FOR SHARE OF received
""")
_LINK_COPY = text("""
    INSERT INTO email_answer (message_id, inbound_id)
    SELECT :copy, id FROM inbound_message WHERE id = (SELECT inbound_id FROM email_answer WHERE message_id = :original)
    FOR KEY SHARE
""")


@dataclass(frozen=True, slots=True)
class AnsweredMail:
    id: int
    producer: str
    tenant: str
    sender_key: str
    heading: Heading
    linked_record: LinkedRecord | None
    original_id: int | None
    """The sent mail that it replies to."""
    may_quote_security: bool
    """If so, its subject may hold a sign-in code, which an answer would keep for longer."""

    def with_defaults(self, email: Email) -> Email:
        """The received mail's Reply-To is not used, because no check of a sender covers it."""
        sender = self.heading.sender if self.heading.has_one_sender else None
        to = email.to or ([sender.address] if sender and not email.envelope else [])
        return email.model_copy(update={"to": to, "linked_record": email.linked_record or self.linked_record})

    def headers(self, email: Email) -> list[tuple[str, str]]:
        """Returns the headers that keep the answer in its thread, and ask robots not to answer it (RFC 3834)."""
        heading, headers = self.heading, [("Auto-Submitted", "auto-replied")]
        if "x-auto-response-suppress" not in map(str.lower, email.headers):
            headers.append(("X-Auto-Response-Suppress", "OOF, AutoReply"))
        ancestors = heading.references or (heading.in_reply_to if len(heading.in_reply_to) == 1 else ())
        if _USABLE_ID.fullmatch(parent := heading.rfc_message_id or ""):
            headers.append(("In-Reply-To", parent))
        if ids := [id for id in (*ancestors, parent) if _USABLE_ID.fullmatch(id)]:
            # The thread's first id and the latest ones are kept, on one line.
            while len(" ".join(ids)) > MAX_WORD_LENGTH:
                del ids[1]
            headers.append(("References", " ".join(ids)))
        return headers


def answer_subject(subject: str) -> str:
    return (subject if subject[:3].lower() == "re:" else f"Re: {subject}").strip()[:MAX_SUBJECT_LENGTH]


class AnswerFinder:
    """Serves one group of commands, whose answers count towards the limits before they are stored."""

    def __init__(self, keyring: KeyRing) -> None:
        self._keyring = keyring
        self._to_mail = Counter[int]()
        self._to_sender = Counter[tuple[str, str]]()

    async def find(self, connection: AsyncConnection, id: int, producer: str, tenant: str) -> AnsweredMail:
        """Raises `Refusal`. A mail that the producer may not read gets the same one as a mail that does not exist."""
        row = (await connection.execute(_FIND, {"id": id, "producer": producer, "tenant": tenant})).one_or_none()
        if row is None:
            problem = f"names no ROUTED mail that the producer {producer} may read in the tenant {tenant}"
            raise Refusal.because("unknown_inbound", "in_reply_to", problem)
        heading = row.sealed_heading and HEADING_JSON.validate_json(HEADINGS.open_row(self._keyring, row))
        if not heading or row.kind != MailKind.MAIL:
            problem = "names a report, an automatic mail or one that could not be read; an answer could start a loop"
            raise Refusal.because("not_answerable", "in_reply_to", problem)
        sender = row.sender_key or ""
        if reason := _over_limit(row, self._to_mail[id] + 1, self._to_sender[tenant, sender] + 1):
            raise Refusal([reason])
        record = LinkedRecord(table=row.linked_table, id=row.linked_id) if row.linked_table else None
        return AnsweredMail(id, producer, tenant, sender, heading, record, row.message_id, row.short_lived)

    def count(self, answered: AnsweredMail) -> None:
        self._to_mail[answered.id] += 1
        self._to_sender[answered.tenant, answered.sender_key] += 1

    async def unclassified_subject(self, connection: AsyncConnection, answered: AnsweredMail) -> str | None:
        """Returns the subject of the mail that was replied to, if the sender got it and any provider may see it."""
        values = {"id": answered.original_id, "sender": answered.sender_key}
        row = (await connection.execute(_UNCLASSIFIED_ORIGINAL, values)).one_or_none()
        if row and row.sealed:
            return ContentSealer(self._keyring).open(row.sealed, row.id).subject
        return open_subject(self._keyring, row) if row else None


def _over_limit(counts: Row[Any], more_to_mail: int, more_to_sender: int) -> Reason | None:
    if counts.to_mail + more_to_mail > MAX_ANSWERS_TO_A_MAIL:
        problem = f"names a mail that has had {MAX_ANSWERS_TO_A_MAIL} answers, which is the limit"
    elif counts.to_sender + more_to_sender > MAX_DAILY_ANSWERS_TO_A_SENDER:
        problem = f"names a mail whose sender has had {MAX_DAILY_ANSWERS_TO_A_SENDER} answers in 24 hours, the limit"
    else:
        return None
    return Reason(code="too_many_answers", field="in_reply_to", message=problem)


async def link_answers(connection: AsyncConnection, answers: Sequence[tuple[int, AnsweredMail]]) -> bool:
    """Returns False, and the transaction must be rolled back, if one of the mails may no longer be answered."""
    await connection.execute(_LOCK_SENDERS, {"senders": [mail.sender_key for _, mail in answers]})
    to_mail = Counter(mail.id for _, mail in answers)
    to_sender = Counter((mail.tenant, mail.sender_key) for _, mail in answers)
    for id, mail in sorted({mail.id: mail for _, mail in answers}.items()):
        values = {"id": id, "producer": mail.producer, "tenant": mail.tenant}
        counts = (await connection.execute(_LOCK_AND_COUNT, values)).one_or_none()
        if counts is None or _over_limit(counts, to_mail[id], to_sender[mail.tenant, mail.sender_key]):
            return False
    await insert_rows(connection, email_answer, [{"message_id": id, "inbound_id": mail.id} for id, mail in answers])
    return True


async def link_copy(connection: AsyncConnection, original_id: int, copy_id: int) -> None:
    """A resent answer answers the same mail. An operator asked for it, so the limits do not apply."""
    await connection.execute(_LINK_COPY, {"original": original_id, "copy": copy_id})
