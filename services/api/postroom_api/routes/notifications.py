"""Routes that send notifications and show what happened to them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from postroom.commands import MAX_COMMANDS, CommandPart
from postroom.notifications import UserId
from postroom.results import Result
from postroom_api.commands import DryRun, Sender, answer_commands
from postroom_api.dependencies import CurrentBackend, CurrentCaller, CurrentRuntime, needs
from postroom_api.parameters import Id, Page, PageQuery, PageSize, Text
from postroom_core.admin import notifications
from postroom_core.email.search import parse_id
from postroom_core.notifications.history import (
    DeadLetter,
    NotificationDetail,
    NotificationFilter,
    NotificationSummary,
    RecipientDecisions,
)
from postroom_core.notifications.intake import NotificationHandler
from postroom_core.notifications.topics import Topic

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
    ids: list[str] = Field(description="The ids that were dead letters.")


@router.post("/notifications", status_code=202, response_model=Result | list[Result])
async def send_notifications(
    request: Request, backend: CurrentBackend, caller: Sender, dry_run: DryRun = False
) -> Response:
    """Send one notification, or an array of them. The result's `message_id` is the notification's id."""
    return await answer_commands(request, backend, caller, NotificationHandler, dry_run=dry_run)


@router.get("/notifications", dependencies=needs(notifications.find))
async def list_notifications(
    runtime: CurrentRuntime, caller: CurrentCaller, query: Annotated[NotificationQuery, Query()]
) -> Page[NotificationSummary]:
    """List notifications, newest first. A `send` key finds only its own producer's."""
    return query.page(await notifications.find(runtime, caller, NotificationFilter(**query.filters), **query.bounds))


@router.get("/notifications/{id}", dependencies=needs(notifications.get))
async def get_notification(runtime: CurrentRuntime, caller: CurrentCaller, id: Id) -> NotificationDetail:
    return await notifications.get(runtime, caller, id)


@router.get("/notifications/{id}/users", dependencies=needs(notifications.find_decisions))
async def explain_notification(
    runtime: CurrentRuntime, caller: CurrentCaller, id: Id, cursor: Text | None = None, limit: PageSize = 50
) -> Page[RecipientDecisions]:
    """List each channel's decision for every recipient, in the order of their user ids."""
    found = await notifications.find_decisions(runtime, caller, id, after=cursor, limit=limit + 1)
    return Page(items=found[:limit], next_cursor=found[limit - 1].user_id if len(found) > limit else None)


@router.get("/notifications/{id}/users/{user_id}", dependencies=needs(notifications.get_decisions))
async def explain_for_user(
    runtime: CurrentRuntime, caller: CurrentCaller, id: Id, user_id: UserId
) -> RecipientDecisions:
    """Explain for each channel why the user did or did not get it. A 404 says why they were not a recipient."""
    return await notifications.get_decisions(runtime, caller, id, user_id)


@router.post("/notifications/{id}/cancel", dependencies=needs(notifications.cancel))
async def cancel_notification(runtime: CurrentRuntime, caller: CurrentCaller, id: Id) -> NotificationSummary:
    """Cancel a notification while its fan-out still waits, for example for its `send_after`."""
    return await notifications.cancel(runtime, caller, id)


@router.get("/topics", dependencies=needs(notifications.list_topics))
async def list_topics(runtime: CurrentRuntime, caller: CurrentCaller) -> Page[Topic]:
    return Page(items=await notifications.list_topics(runtime, caller))


@router.get("/deliveries/dead-letters", dependencies=needs(notifications.find_dead_deliveries))
async def list_dead_deliveries(
    runtime: CurrentRuntime, caller: CurrentCaller, query: Annotated[DeadLetterQuery, Query()]
) -> Page[DeadLetter]:
    """List dead letters, newest first. Without `channel`, it lists every channel but email."""
    return query.page(await notifications.find_dead_deliveries(runtime, caller, channel=query.channel, **query.bounds))


@router.post("/deliveries/replay", dependencies=needs(notifications.replay_dead_deliveries))
async def replay_deliveries(runtime: CurrentRuntime, caller: CurrentCaller, replay: Replay) -> Replayed:
    """Give dead letters of any channel a full set of new attempts."""
    replayed = await notifications.replay_dead_deliveries(runtime, caller, [parse_id(id) for id in replay.ids])
    return Replayed(ids=[str(id) for id in replayed])
