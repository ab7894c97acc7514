"""Sending notifications, and finding out what became of them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import MAX_COMMANDS, CommandPart
from postroom.errors import NotFoundError
from postroom.notifications import UserId
from postroom.results import Result
from postroom_api.commands import DryRun, answer_commands
from postroom_api.dependencies import Manager, Sender, Shared, Viewer, ViewerOrSender
from postroom_api.pagination import Page, PageQuery, PageSize
from postroom_api.parameters import Id, Text
from postroom_core.access.callers import Caller
from postroom_core.admin import notifications as operations
from postroom_core.email.lookup import parse_id
from postroom_core.notifications import explanations, lookup
from postroom_core.notifications.dead_letters import DeadLetter, find_dead_letters
from postroom_core.notifications.intake import NotificationHandler
from postroom_core.notifications.topics import Topic, load_topics

router = APIRouter(tags=["notifications"])


class NotificationQuery(PageQuery):
    topic: Text | None = None
    user_id: Text | None = None
    producer: Text | None = None
    idempotency_key: Text | None = None
    linked_table: Text | None = None
    linked_id: Text | None = None


class DeadLetterQuery(PageQuery):
    channel: Text | None = None


class Replay(CommandPart):
    ids: list[str] = Field(min_length=1, max_length=MAX_COMMANDS)


class Replayed(BaseModel, frozen=True):
    ids: list[str] = Field(description="Those that were dead letters.")


async def _require_visible(connection: AsyncConnection, caller: Caller, id: int) -> None:
    summary = await lookup.get_summary(connection, id)
    if caller.only_producer not in (None, summary.producer):
        raise NotFoundError(f"there is no notification {summary.id}")


@router.post("/notifications", status_code=202, response_model=Result | list[Result])
async def send_notifications(request: Request, backend: Shared, caller: Sender, dry_run: DryRun = False) -> Response:
    """One notification, or an array of them. The result's `message_id` is the notification's id."""
    return await answer_commands(request, backend, caller, NotificationHandler, dry_run=dry_run)


@router.get("/notifications")
async def list_notifications(
    backend: Shared,
    caller: ViewerOrSender,
    query: Annotated[NotificationQuery, Query()],
) -> Page[lookup.NotificationSummary]:
    """Newest first."""
    if caller.only_producer and query.producer not in (None, caller.only_producer):
        return Page(items=[])
    wanted = lookup.NotificationFilter(**query.filters | {"producer": caller.only_producer or query.producer})
    window = query.window
    async with backend.database.autocommit() as connection:
        return window.page(
            await lookup.find_notifications(connection, wanted, before=window.before, limit=window.fetch)
        )


@router.get("/notifications/{id}")
async def get_notification(backend: Shared, caller: ViewerOrSender, id: Id) -> lookup.NotificationDetail:
    async with backend.database.autocommit() as connection:
        await _require_visible(connection, caller, id)
        return await lookup.get_notification(connection, id)


@router.get("/notifications/{id}/users")
async def explain_notification(
    backend: Shared, caller: ViewerOrSender, id: Id, cursor: Text | None = None, limit: PageSize = 50
) -> Page[explanations.RecipientDecisions]:
    """Each channel's decision for every recipient, by user id."""
    async with backend.database.autocommit() as connection:
        await _require_visible(connection, caller, id)
        found = await explanations.explain_recipients(connection, id, after=cursor, limit=limit + 1)
    return Page(items=found[:limit], next_cursor=found[limit - 1].user_id if len(found) > limit else None)


@router.get("/notifications/{id}/users/{user_id}")
async def explain_for_user(
    backend: Shared, caller: ViewerOrSender, id: Id, user_id: UserId
) -> explanations.RecipientDecisions:
    """Why the user did or did not get it, channel by channel. A 404 says why they were no recipient."""
    async with backend.database.autocommit() as connection:
        await _require_visible(connection, caller, id)
        return await explanations.explain(connection, id, user_id)


@router.post("/notifications/{id}/cancel")
async def cancel_notification(backend: Shared, caller: Manager, id: Id) -> lookup.NotificationSummary:
    """Only while its fan-out waits, as one with `send_after` does."""
    await operations.cancel_notification(backend.runtime, caller, id)
    async with backend.database.autocommit() as connection:
        return await lookup.get_summary(connection, id)


@router.get("/topics")
async def list_topics(backend: Shared, _: ViewerOrSender) -> Page[Topic]:
    async with backend.database.autocommit() as connection:
        return Page(items=list((await load_topics(connection)).values()))


@router.get("/deliveries/dead-letters")
async def list_dead_deliveries(
    backend: Shared, _: Viewer, query: Annotated[DeadLetterQuery, Query()]
) -> Page[DeadLetter]:
    """Newest first. Without `channel`, those of every channel but email."""
    window = query.window
    async with backend.database.autocommit() as connection:
        return window.page(
            await find_dead_letters(connection, channel=query.channel, before=window.before, limit=window.fetch)
        )


@router.post("/deliveries/replay")
async def replay_deliveries(backend: Shared, caller: Manager, replay: Replay) -> Replayed:
    """Give dead letters of any channel a full set of new attempts."""
    replayed = await operations.replay_deliveries(backend.runtime, caller, [parse_id(id) for id in replay.ids])
    return Replayed(ids=[str(id) for id in replayed])
