"""Sending mail, finding it, and acting on it."""

from typing import Annotated, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, model_validator

from postroom.commands import MAX_COMMANDS
from postroom.enums import Lane
from postroom.messages import Message, MessageStatus, MessageSummary
from postroom.results import Result
from postroom_api.backend import Backend
from postroom_api.commands import DryRun, answer_commands, http_status
from postroom_api.dependencies import Admin, Manager, Sender, Shared, ViewerOrSender
from postroom_api.pagination import Page, PageQuery
from postroom_api.parameters import Address, Given, Id, Text, Time
from postroom_core.admin import bulk_cancel
from postroom_core.admin import messages as operations
from postroom_core.admin.bulk_cancel import Cancellation
from postroom_core.email.content import EmailContent
from postroom_core.email.filters import MessageFilter
from postroom_core.email.intake import EmailHandler
from postroom_core.email.lookup import find_messages, get_message, parse_id
from postroom_core.notifications.mail import mask_foreign_addresses

router = APIRouter(prefix="/emails", tags=["emails"])


class EmailFilter(Given):
    """All that is given must hold."""

    address: Address | None = Field(None, description="A recipient, in any letter case.")
    idempotency_key: Text | None = None
    key_prefix: Text | None = Field(None, description="How the idempotency key starts; no character is a wildcard.")
    rfc_message_id: Text | None = Field(None, description="The Message-ID header, with or without its brackets.")
    provider_message_id: Text | None = None
    linked_table: Text | None = None
    linked_id: Text | None = None
    template: Text | None = None
    producer: Text | None = None
    since: Time | None = None
    until: Time | None = None

    def wanted(self, status: MessageStatus | None = None, only_producer: str | None = None) -> MessageFilter:
        given = {name: getattr(self, name) for name in EmailFilter.model_fields}
        given |= {"key": given.pop("idempotency_key"), "producer": only_producer or self.producer}
        return MessageFilter(**given, status=status)


class EmailQuery(EmailFilter, PageQuery):
    status: MessageStatus | None = None


class EmailReplay(Given):
    ids: list[str] | None = Field(None, min_length=1, max_length=MAX_COMMANDS)
    matching: EmailFilter | None = Field(None, description="`{}` matches every dead letter.")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.ids is None) == (self.matching is None):
            raise ValueError("must hold either `ids` or `matching`")
        return self


class EmailsReplayed(BaseModel, frozen=True):
    replayed: int
    skipped: list[str] = Field(description="Of `ids`: no dead letter, resent already, or its content has been deleted.")


class WaitingFilter(Given):
    """All that is given must hold, and at least one of `producer`, `template` and `key_prefix` must be given."""

    producer: Text | None = None
    template: Text | None = None
    key_prefix: Text | None = Field(None, description="How the idempotency key starts; no character is a wildcard.")
    status: MessageStatus | None = Field(None, description="QUEUED or RETRY_WAIT; both, when left out.")
    since: Time | None = None
    until: Time | None = None


class EmailCancel(Given):
    matching: WaitingFilter
    notifications: bool = Field(
        False,
        description="Also cancel the producer's waiting notifications, and its deliveries on other channels. "
        "`matching` must then hold only `producer`.",
    )
    up_to_id: str | None = Field(
        None, pattern=r"^[0-9]{1,18}$", description="A dry run's `up_to_id`, to spare what has been stored since."
    )


class CancelQuery(Given):
    """A misspelt `dry_run` is refused, where it would otherwise cancel the mail."""

    dry_run: bool = Field(False, description="Only count.")


async def _message(backend: Backend, id: int) -> Message:
    async with backend.database.autocommit() as connection:
        return await get_message(connection, id)


@router.post("", status_code=202, response_model=Result | list[Result])
async def send_emails(
    request: Request,
    backend: Shared,
    caller: Sender,
    bulk: Annotated[bool, Query(description="Travel in the bulk lane, behind urgent mail.")] = False,
    dry_run: DryRun = False,
) -> Response:
    """One mail, or an array of them. The answer comes after the commit."""
    lane = Lane.BULK if bulk else Lane.URGENT
    return await answer_commands(request, backend, caller, EmailHandler, lane=lane, dry_run=dry_run)


@router.get("")
async def list_emails(
    backend: Shared, caller: ViewerOrSender, query: Annotated[EmailQuery, Query()]
) -> Page[MessageSummary]:
    """Newest first, and never with a subject or a body. A `send` key finds only its own producer's."""
    if caller.only_producer and query.producer not in (None, caller.only_producer):
        return Page(items=[])
    wanted, window = query.wanted(query.status, caller.only_producer), query.window
    async with backend.database.autocommit() as connection:
        found = await find_messages(connection, wanted, before=window.before, limit=window.fetch)
        return window.page(await mask_foreign_addresses(connection, caller, found))


@router.post("/replay")
async def replay_emails(backend: Shared, caller: Manager, replay: EmailReplay) -> EmailsReplayed:
    """Give dead letters new attempts, under the same Message-ID and only for recipients that are still owed."""
    if replay.matching is not None:
        count = await operations.replay_matching(backend.runtime, caller, replay.matching.wanted())
        return EmailsReplayed(replayed=count, skipped=[])
    ids = {parse_id(id) for id in replay.ids or ()}
    replayed = await operations.replay_dead_letters(backend.runtime, caller, ids)
    return EmailsReplayed(replayed=len(replayed), skipped=[str(id) for id in sorted(ids.difference(replayed))])


@router.post("/cancel")
async def cancel_emails(
    backend: Shared, caller: Manager, order: EmailCancel, query: Annotated[CancelQuery, Query()]
) -> Cancellation:
    """Cancel the QUEUED and RETRY_WAIT mail that matches. Mail that is stored during the call is left alone."""
    runtime, wanted = backend.runtime, MessageFilter(**dict(order.matching))
    if query.dry_run:
        waiting = await bulk_cancel.count_waiting(runtime, caller, wanted, notifications=order.notifications)
        return Cancellation(cancelled=0, cancelled_notifications=0, cancelled_other_deliveries=0, waiting=waiting)
    up_to_id = None if order.up_to_id is None else int(order.up_to_id)
    return await bulk_cancel.cancel_matching(
        runtime, caller, wanted, notifications=order.notifications, up_to_id=up_to_id
    )


@router.get("/{id}")
async def get_email(backend: Shared, caller: ViewerOrSender, id: Id) -> Message:
    """With its attempts and events."""
    async with backend.database.autocommit() as connection:
        message = await get_message(connection, id, only_producer=caller.only_producer)
        return (await mask_foreign_addresses(connection, caller, [message]))[0]


@router.get("/{id}/body")
async def read_email_body(backend: Shared, caller: Admin, id: Id) -> EmailContent:
    """Every read is audited."""
    return await operations.read_body(backend.runtime, caller, id)


@router.post("/{id}/resend", status_code=202)
async def resend_email(backend: Shared, caller: Manager, id: Id, response: Response) -> Result:
    """Send a finished message again, as a new one with a new Message-ID. Suppressions are checked again.

    While the latest copy is on its way, and for a minute if it has been sent, the answer is DUPLICATE with that copy.
    """
    result = await operations.resend(backend.runtime, caller, id)
    response.status_code = http_status(result)
    return result


@router.post("/{id}/cancel")
async def cancel_email(backend: Shared, caller: Manager, id: Id) -> Message:
    await operations.cancel(backend.runtime, caller, id)
    return await _message(backend, id)


@router.post("/{id}/send-now")
async def send_email_now(backend: Shared, caller: Manager, id: Id) -> Message:
    """End the wait for `send_after` or for a retry."""
    await operations.send_now(backend.runtime, caller, id)
    return await _message(backend, id)
