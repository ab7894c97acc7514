"""Exports the mail to a person: as files that a mail program opens, and as records of what happened to it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import case, func, select

from postroom.enums import Category
from postroom.messages import MessageSummary
from postroom.results import Refusal
from postroom_core.admin.export.archive import safe_name
from postroom_core.admin.export.state import DELETED, UNREADABLE, WITHHELD, AnyRow, Export, Record, in_pages, picked
from postroom_core.attachments.settings import AttachmentMissingError
from postroom_core.attachments.store import AttachmentStore
from postroom_core.email.content import ContentSealer, EmailContent
from postroom_core.email.search import get_summaries
from postroom_core.email.subjects import open_subject
from postroom_core.mime.bodies import SubmittedFiles
from postroom_core.mime.builder import build_mime
from postroom_core.mime.mail import File, Mail
from postroom_core.runtime.keyring import UnsealError
from postroom_schema.tables.delivery import delivery_attempt
from postroom_schema.tables.email import email_content, email_message, email_recipient
from postroom_schema.tables.feedback import email_event

# Up to this size, a query or a thread for each mail would cost more than the work.
_SMALL_BYTES = 64 * 1024
_FACTS = {"id", "tenant", "category", "producer", "sender", "template", "rfc_message_id", "created_at", "finished_at"}
# On mail to several people, these may name another of them, or tell what happened to their copy.
_FACTS_OF_OWN_MAIL = {"idempotency_key", "linked_record", "source", "provider_message_id", "next_attempt_at"}
_ATTEMPT = ("number", "provider", "started_at", "ended_at", "outcome", "code", "error")


async def _contents(export: Export, ids: Sequence[int]) -> AsyncIterator[tuple[int, EmailContent | None]]:
    """Yields the bodies that are still stored, or None for one that no key opens. Large ones are read one by one."""
    sealer, id, sealed = ContentSealer(export.runtime.keyring), email_content.c.message_id, email_content.c.sealed
    if_small = case((func.length(sealed) <= _SMALL_BYTES, sealed))
    for message_id, small in await export.rows(select(id, if_small).where(id.in_(ids)).order_by(id)):
        try:
            if small:
                yield message_id, sealer.open(small, message_id)
                continue
            for (large,) in await export.rows(select(sealed).where(id == message_id)):
                yield message_id, await asyncio.to_thread(sealer.open, large, message_id)
        except UnsealError:
            yield message_id, None


async def mail_files(export: Export) -> AsyncIterator[tuple[str, bytes]]:
    """Only one large mail is in memory at a time."""
    store = AttachmentStore(export.runtime)
    try:
        for ids in in_pages(export.mail_ids):
            rows = await _message_rows(export, ids)
            async for id, content in _contents(export, list(rows)):
                if rows[id].category == Category.SECURITY:
                    export.contents[id] = {"content": WITHHELD}
                elif content is None:
                    export.contents[id] = {"content": UNREADABLE}
                else:
                    files = await _files_of(export, store, rows[id], content)
                    while files:
                        yield files.pop(0)
    finally:
        await store.close()


async def _message_rows(export: Export, ids: Sequence[int]) -> dict[int, AnyRow]:
    return {row.id: row for row in await export.rows(select(email_message).where(email_message.c.id.in_(ids)))}


async def _files_of(
    export: Export, store: AttachmentStore, message: AnyRow, content: EmailContent
) -> list[tuple[str, bytes]]:
    id: int = message.id
    about = export.contents[id] = {"content": "included"}
    attachments: Sequence[bytes] = []
    if content.has_attachments:
        with suppress(UnsealError, AttachmentMissingError):
            async with export.runtime.database.autocommit() as connection:
                attachments = (await store.load(connection, [id])).get(id, [])
    if message.sealed_subject is None:
        about["subject"] = content.subject
    if content.has_attachments and not attachments:
        about["content"] = f"included, but its attachments {UNREADABLE}"
        content = replace(content, files=(), mime=None)
    if attachments or len(content.text) + len(content.html or "") > _SMALL_BYTES:
        eml, files = await asyncio.to_thread(_as_received, message, content, attachments)
    else:
        eml, files = _as_received(message, content, attachments)
    about["file"] = f"mail/{safe_name(id, f'{content.date:%Y-%m-%d} {content.subject}.eml')}"
    about["attachments"] = [f"attachments/{id}/{safe_name(at, file.filename)}" for at, file in enumerate(files, 1)]
    return [(about["file"], eml), *zip(about["attachments"], (file.content for file in files), strict=True)]


def _as_received(message: AnyRow, content: EmailContent, attachments: Sequence[bytes]) -> tuple[bytes, list[File]]:
    """Returns the mail's bytes and its files. Neither kind of mail has a Bcc header."""
    if content.mime:
        mime = replace(content.mime, body=b"".join(attachments)) if attachments else content.mime
        files: list[File] = []
        # If its parts cannot be taken apart, they are still in the mail.
        with suppress(Refusal):
            files = list(SubmittedFiles(mime, len(content.files), needs_mime=False))
        return bytes(mime), files
    labelled = zip(content.files, attachments, strict=True)
    files = [File(label.filename, label.content_type, data, label.content_id) for label, data in labelled]
    shown = ("date", "sender", "to", "cc", "reply_to", "subject", "text", "html", "calendar", "headers")
    fields = {name: getattr(content, name) for name in shown}
    mail = Mail(id=str(message.id), rfc_message_id=message.rfc_message_id, recipients=(), files=files, **fields)
    return build_mime(mail), files


async def messages(export: Export) -> AsyncIterator[Record]:
    for ids in in_pages(export.mail_ids):
        async with export.runtime.database.autocommit() as connection:
            summaries = await get_summaries(connection, ids, export.runtime.keyring)
        rows = await _message_rows(export, ids)
        templated = [id for id, row in rows.items() if row.template and "file" in export.contents.get(id, ())]
        variables = {id: content.variables async for id, content in _contents(export, templated) if content}
        theirs = select(email_recipient).filter_by(address_key=export.key).where(email_recipient.c.message_id.in_(ids))
        positions = {row.message_id: row.position for row in await export.rows(theirs)}
        attempts, events = await attempts_of(export, ids), defaultdict(list)
        reported = select(email_event).where(email_event.c.message_id.in_(ids)).order_by(email_event.c.id)
        for event in await export.rows(reported):
            events[event.message_id].append(event)
        for summary in reversed(summaries):
            if (id := int(summary.id)) in rows and id in positions:
                record = _message(export, summary, rows[id], positions[id], attempts[id], events[id])
                if id in variables and summary.id in export.own_mail:
                    record["variables"] = variables[id]
                yield record


def _message(
    export: Export,
    summary: MessageSummary,
    row: AnyRow,
    position: int,
    attempts: Sequence[Record],
    events: Sequence[AnyRow],
) -> Record:
    is_own, recipient = len(summary.recipients) == 1, summary.recipients[position]
    record = summary.model_dump(include=_FACTS | _FACTS_OF_OWN_MAIL if is_own else _FACTS)
    record |= {"subject": open_subject(export.runtime.keyring, row), "content": DELETED}
    record |= export.contents.get(row.id, {}) | recipient.model_dump(include={"address", "kind", "status", "reason"})
    if is_own:
        export.own_mail.add(summary.id)
    else:
        # A further attempt, or the last one's time, would tell that another recipient's server put the mail off.
        attempts = [{name: one[name] for name in ("number", "provider", "started_at")} for one in attempts[:1]]
        del record["finished_at"]
    theirs = (one for one in events if is_own or one.position == position)
    return record | {
        "attempts": attempts,
        "events": [picked(one, "type", "bounce", "occurred_at", "provider", "detail") for one in theirs],
    }


async def attempts_of(export: Export, delivery_ids: Sequence[int]) -> dict[int, list[Record]]:
    query = select(delivery_attempt).where(delivery_attempt.c.delivery_id.in_(delivery_ids))
    attempts: dict[int, list[Record]] = defaultdict(list)
    for attempt in await export.rows(query.order_by(delivery_attempt.c.number)):
        attempts[attempt.delivery_id].append(picked(attempt, *_ATTEMPT))
    return attempts
