"""Checks and stores `notification.send` commands. The dispatcher's fan-out decides later who gets what."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom.notifications import MAX_NAMED_RECIPIENTS, MAX_PAYLOAD_BYTES, Notification, User
from postroom.results import Reason, Refusal, Result, ResultStatus
from postroom_core.access.producers import Producer, load_producers
from postroom_core.config.changes import Snapshot
from postroom_core.delivery.transitions import NewDelivery, add_deliveries, reserve_ids
from postroom_core.email.envelope import address_keys_in
from postroom_core.intake.command import Command
from postroom_core.intake.handler import CommandHandler, GroupBudget, StaleDraftError
from postroom_core.intake.validation import validate
from postroom_core.notifications.channels import DATABASE, FAN_OUT
from postroom_core.notifications.content import NotificationSealer
from postroom_core.notifications.directory import UserWrite, address_problems, read_users, write_users
from postroom_core.notifications.ownership import DirectoryWriter
from postroom_core.notifications.renderer import NotificationRenderer
from postroom_core.notifications.resolvers import (
    MAX_URGENT_USERS,
    ROLE,
    SUBSCRIBERS,
    USER,
    plugin_resolvers,
    split_recipient,
)
from postroom_core.notifications.topics import Topic, load_topics
from postroom_core.runtime.pacer import Pacer
from postroom_core.runtime.resources import Runtime
from postroom_core.templates.library import Libraries, Library
from postroom_core.templates.render_worker import NeedsWorkerError

_STORE = text("""
    INSERT INTO notification (
        id, topic, severity, producer, idempotency_key, linked_table, linked_id, source, groups, remaining,
        sealed_command
    )
    SELECT * FROM ROWS FROM (
        jsonb_to_recordset(CAST(:rows AS jsonb)) AS (
            id bigint, topic text, severity text, producer text, idempotency_key text, linked_table text,
            linked_id text, source text, groups text[], remaining text[]
        ),
        unnest(CAST(:sealed AS bytea[]))
    )
""")


@dataclass(frozen=True, slots=True)
class _ValidCommand:
    notification: Notification
    topic: Topic
    users: dict[str, User]
    """The key is the user's place in the command, such as `recipients[2]`."""
    groups: list[str]


@dataclass(frozen=True, slots=True)
class NewNotification:
    id: int
    result: Result
    delivery: NewDelivery
    row: Mapping[str, Any]
    sealed_command: bytes
    users: list[UserWrite]


_DraftResult = NewNotification | Refusal | NeedsWorkerError


class NotificationHandler(CommandHandler[NewNotification]):
    name = "notification"

    def __init__(self, runtime: Runtime) -> None:
        self._topics = Snapshot(load_topics)
        self._producers = Snapshot(load_producers)
        self._libraries = Libraries(runtime.keyring)
        self._sealer = NotificationSealer(runtime.keyring)

    async def draft(self, connection: AsyncConnection, commands: Sequence[Command]) -> list[_DraftResult]:
        topics, library = await self._topics.current(connection), await self._libraries.current(connection)
        producers = await self._producers.current(connection)
        ids, _ = await reserve_ids(connection, len(commands))
        drafts: list[_DraftResult] = []
        budget, pacer = GroupBudget(), Pacer()
        for notification_id, command in zip(ids, commands, strict=True):
            try:
                writer = DirectoryWriter.of(producers, command.producer)
                drafts.append(self._draft_one(notification_id, command, _validate(command, topics, library), writer))
            except (Refusal, NeedsWorkerError) as problem:
                # The traceback would keep everything that was rendered in memory.
                drafts.append(problem.with_traceback(None))
            await pacer.pause()
            if budget.spent:
                break
        return await _refuse_conflicts(connection, drafts)

    def _draft_one(self, id: int, command: Command, valid: _ValidCommand, writer: DirectoryWriter) -> NewNotification:
        notification, linked = valid.notification, valid.notification.linked_record
        named = list(dict.fromkeys(f"{USER}:{user.user_id}" for user in valid.users.values()))
        is_large = valid.groups or len(named) > MAX_URGENT_USERS
        delivery = NewDelivery(
            id=id,
            channel=FAN_OUT,
            destination=DATABASE,
            lane=Lane.BULK if is_large else command.lane,
            category=None if is_large else valid.topic.category,
            producer=command.producer,
            due_at=notification.send_after,
            expires_at=notification.expires_at,
        )
        row = {
            "id": id,
            "topic": valid.topic.name,
            "severity": notification.severity or valid.topic.severity,
            "producer": command.producer,
            "idempotency_key": notification.idempotency_key,
            "linked_table": linked and linked.table,
            "linked_id": linked and str(linked.id),
            "source": notification.source,
            "groups": valid.groups,
            "remaining": named + valid.groups,
        }
        result = Result(status=ResultStatus.QUEUED, message_id=str(id))
        users = [UserWrite.of(writer, user, path, as_recipient=True) for path, user in valid.users.items()]
        return NewNotification(id, result, delivery, row, self._sealer.seal_command(notification, id), users)

    def limit_violations(self, draft: NewNotification, limits: Producer) -> Iterable[Reason]:
        return limits.topic_problems(draft.row["topic"])

    async def store(self, connection: AsyncConnection, drafts: Sequence[NewNotification]) -> None:
        users = [user for draft in drafts for user in draft.users]
        if users and await write_users(connection, users):
            raise StaleDraftError
        await add_deliveries(connection, [draft.delivery for draft in drafts])
        rows = json.dumps([draft.row for draft in drafts])
        await connection.execute(_STORE, {"rows": rows, "sealed": [draft.sealed_command for draft in drafts]})

    @staticmethod
    def address_keys(command: Command) -> list[str]:
        return sorted(set(address_keys_in(command.fields.get("recipients"), "email", MAX_NAMED_RECIPIENTS)))


async def _refuse_conflicts(connection: AsyncConnection, drafts: Sequence[_DraftResult]) -> list[_DraftResult]:
    """Refuse the drafts that would change another producer's user.

    If an earlier draft of another producer may add or change the same user, the answer depends on whether that draft
    gets stored. The list then ends early, and intake offers the remaining commands again in its next group.
    """
    named = {write.user_id for draft in drafts if isinstance(draft, NewNotification) for write in draft.users}
    known = await read_users(connection, named)
    changed_by: dict[str, str] = {}
    answers: list[_DraftResult] = []
    for draft in drafts:
        writes = draft.users if isinstance(draft, NewNotification) else []
        if any(changed_by.get(write.user_id, write.writer.name) != write.writer.name for write in writes):
            break
        if reasons := [reason for write in writes for reason in write.conflicts(known.get(write.user_id))]:
            answers.append(Refusal(reasons))
            continue
        answers.append(draft)
        for write in writes:
            if (record := known.get(write.user_id)) is None or write.applied_to(record) != record:
                changed_by[write.user_id] = write.writer.name
    return answers


def _validate(command: Command, topics: Mapping[str, Topic], library: Library) -> _ValidCommand:
    notification, reasons = validate(Notification, command.fields)
    if notification is None:
        raise Refusal(reasons)
    # A field that was left out for being wrong must not be reported as missing too.
    well_formed = not reasons
    users, groups = _read_recipients(notification, reasons)
    if not command.fields.get("recipients"):
        reasons.append(Reason(code="no_recipient", field="recipients", message="needs at least one recipient"))
    if notification.send_after and notification.expires_at and notification.expires_at <= notification.send_after:
        reasons.append(Reason(code="invalid_field", field="expires_at", message="must be later than send_after"))
    topic = topics.get(notification.topic)
    if topic is None:
        reasons.append(Reason(code="unknown_topic", field="topic", message="names no configured topic"))
    elif well_formed:
        renderer = NotificationRenderer(notification, topic, topic.templates, command.renderings)
        reasons += dict.fromkeys(_content_problems(renderer, library))
    if reasons or topic is None:
        raise Refusal(reasons)
    return _ValidCommand(notification, topic, users, groups)


def _read_recipients(notification: Notification, reasons: list[Reason]) -> tuple[dict[str, User], list[str]]:
    users, groups = {}, []
    for position, recipient in enumerate(notification.recipients):
        path = f"recipients[{position}]"
        if isinstance(recipient, User):
            reasons += address_problems(recipient, path)
            users[path] = recipient
            continue
        kind, argument = split_recipient(recipient)
        if kind == USER:
            try:
                users[path] = User(user_id=argument)
            except ValidationError:
                reasons.append(Reason(code="invalid_field", field=path, message="needs a user id after the colon"))
        elif (kind == SUBSCRIBERS and not argument) or (kind == ROLE and argument) or kind in plugin_resolvers():
            groups.append(f"{kind}:{argument}" if argument else kind)
        else:
            forms = ["user:ID", "role:NAME", SUBSCRIBERS, *(f"{name}:…" for name in sorted(plugin_resolvers()))]
            message = f"must be an object with a user_id, or one of {', '.join(forms)}"
            reasons.append(Reason(code="unknown_resolver", field=path, message=message))
    return users, list(dict.fromkeys(groups))


def _content_problems(renderer: NotificationRenderer, library: Library) -> Iterator[Reason]:
    """Find the problems that affect every user. One in a single locale or optional channel is a render error later."""
    command, topic = renderer.command, renderer.topic
    if len(to_json(command.payload)) > MAX_PAYLOAD_BYTES:
        yield Reason(code="too_large", field="payload", message=f"may hold at most {MAX_PAYLOAD_BYTES:,} bytes")
        return
    if not (topic.templates or (command.title or "").strip() or (command.body or "").strip()):
        yield Reason(code="missing_field", field="title", message="is required, as the topic has no template")
    for channel in topic.default_channels:
        if channel in topic.templates:
            try:
                renderer.render(library, channel, None)
            except Refusal as refusal:
                yield from refusal.reasons
