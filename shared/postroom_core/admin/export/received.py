"""Exports the mail that came from a person: as it arrived, as text, and as records of what became of it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from sqlalchemy import exists, select

from postroom.inbound import InboundStatus
from postroom.results import Refusal
from postroom_core.admin.export.archive import safe_name
from postroom_core.admin.export.state import (
    DELETED,
    UNREADABLE,
    WITHHELD,
    AnyRow,
    Export,
    Record,
    in_pages,
    picked,
)
from postroom_core.inbound.content import PARSE_SECONDS
from postroom_core.inbound.statuses import InboundReason, MatchedBy
from postroom_core.mime.heading import HEADING_JSON
from postroom_core.mime.received import read_body
from postroom_core.mime.reports.model import MailKind
from postroom_core.runtime.keyring import UnsealError
from postroom_core.runtime.worker import WORKERS, TimeLimitError, WorkerError
from postroom_core.storage.tables import HEADINGS, RECEIVED_MAIL
from postroom_schema.tables.email import email_recipient
from postroom_schema.tables.inbound import inbound_content, inbound_message

UNPROVEN = "left out, because somebody else may have written it under your address"
REPORT = "left out, because it is a report on another email"

_mail = inbound_message.c
_FACTS = ("received_at", "decided_at", "status", "reason", "kind", "sender", "sender_verified", "size", "route")


async def _rows(export: Export, ids: Sequence[int]) -> Sequence[AnyRow]:
    answers_them = exists().where(
        email_recipient.c.message_id == _mail.message_id, email_recipient.c.address_key == export.key
    )
    query = select(inbound_message, answers_them.label("answers_them"), inbound_content.c.short_lived)
    return await export.rows(query.outerjoin(inbound_content).where(_mail.id.in_(ids)).order_by(_mail.id))


def _is_theirs(mail: AnyRow) -> bool:
    """Anybody can write any From. An operator who routed a mail has not vouched for that, and its reason is gone."""
    if mail.sender_verified or (mail.status == InboundStatus.ROUTED and mail.matched_by != MatchedBy.OPERATOR):
        return True
    return bool(mail.answers_them) and mail.reason == InboundReason.AUTO_REPLY


def _why_left_out(mail: AnyRow) -> str | None:
    if not _is_theirs(mail):
        return UNPROVEN
    if mail.short_lived is None:
        return DELETED
    if mail.short_lived:
        return WITHHELD
    return None if mail.kind in (MailKind.MAIL, MailKind.AUTO_REPLY) else REPORT


async def received_files(export: Export) -> AsyncIterator[tuple[str, bytes]]:
    """Only one mail is in memory at a time."""
    for ids in in_pages(export.received_ids):
        for mail in await _rows(export, ids):
            why = _why_left_out(mail)
            export.received[mail.id] = {"content": why or DELETED}
            for content in [] if why else await export.rows(select(inbound_content).filter_by(id=mail.id)):
                for file in await _files_of(export, mail, content):
                    yield file


async def _files_of(export: Export, mail: AnyRow, content: AnyRow) -> list[tuple[str, bytes]]:
    try:
        raw = RECEIVED_MAIL.open_row(export.runtime.keyring, content)
        subject = HEADING_JSON.validate_json(HEADINGS.open_row(export.runtime.keyring, content)).subject
    except UnsealError:
        export.received[mail.id] = {"content": UNREADABLE}
        return []
    name = f"{mail.received_at:%Y-%m-%d} {subject}"
    files = {"file": (f"received/{safe_name(mail.id, f'{name}.eml')}", raw)}
    # If its text cannot be read, it is still in the mail.
    with suppress(Refusal, TimeLimitError, WorkerError):
        async with WORKERS.lease("export") as worker:
            body = await worker.run(PARSE_SECONDS, read_body, raw)
        files["text_file"] = (f"received/{safe_name(mail.id, f'{name}.txt')}", body.text.encode())
    paths = {field: path for field, (path, _) in files.items()}
    export.received[mail.id] = {"content": "included", "subject": subject, **paths}
    return list(files.values())


async def received_mail(export: Export) -> AsyncIterator[Record]:
    for ids in in_pages(export.received_ids):
        for mail in await _rows(export, ids):
            record = {"id": str(mail.id), "received_at": mail.received_at}
            if _is_theirs(mail):
                record |= picked(mail, *_FACTS) | {"tenant": mail.tenant or None}
                record["answers"] = str(mail.message_id) if mail.answers_them else None
            yield record | export.received[mail.id]
