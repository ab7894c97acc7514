"""A user's in-app inbox, for their browser with an inbox token, or for a server with a key."""

import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from postroom.notifications import UserId
from postroom_api.dependencies import Needs, Sender, Shared
from postroom_api.notifications import tokens
from postroom_api.notifications.streams import InboxStream
from postroom_api.pagination import Page, PageQuery
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.notifications import open_inbox, require_inbox_access
from postroom_core.email.lookup import parse_id
from postroom_core.notifications import in_app
from postroom_core.notifications.content import NotificationSealer

router = APIRouter(tags=["inboxes"])

_BEARER = HTTPBearer(
    auto_error=False, scheme_name="inbox", description="This user's inbox token, or a key with `send` and `view`."
)
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]


@dataclass(frozen=True, slots=True)
class Reader:
    user_id: str
    caller: Caller | None
    """None for the user's own token."""
    until: float
    """When a stream must show its credential again."""


async def _reader(request: Request, backend: Shared, user_id: UserId, bearer: _Bearer) -> Reader:
    if bearer and bearer.credentials.startswith(tokens.PREFIX):
        return Reader(user_id, None, tokens.check_token(backend.keyring, bearer.credentials, user_id))
    caller = await Needs((Permission.SEND,))(request, bearer)
    await require_inbox_access(backend.runtime, caller, user_id)
    return Reader(user_id, caller, time.time() + tokens.DEFAULT_SECONDS)


async def _stream_reader(
    request: Request,
    backend: Shared,
    user_id: UserId,
    bearer: _Bearer,
    token: Annotated[str | None, Query(description="An inbox token, as `EventSource` sets no header.")] = None,
) -> Reader:
    if token is None:
        return await _reader(request, backend, user_id, bearer)
    return Reader(user_id, None, tokens.check_token(backend.keyring, token, user_id))


Owner = Annotated[Reader, Depends(_reader)]


class ItemQuery(PageQuery):
    unread: bool = False


class Unread(BaseModel, frozen=True):
    unread: int = Field(description="Items that are neither read nor dismissed.")


class InboxPage(Page[in_app.InboxItem], Unread):
    pass


@router.post("/users/{user_id}/inbox-token", status_code=201)
async def create_inbox_token(
    backend: Shared,
    caller: Sender,
    user_id: UserId,
    seconds: Annotated[int, Query(ge=1, le=tokens.MAX_SECONDS)] = tokens.DEFAULT_SECONDS,
) -> tokens.InboxToken:
    """A token for the user's browser or app. The key needs `send` and `view`, and the right to change the user."""
    await open_inbox(backend.runtime, caller, user_id, "user.issue_inbox_token")
    return tokens.issue_token(backend.keyring, user_id, seconds)


@router.get("/users/{user_id}/inbox")
async def list_inbox(backend: Shared, reader: Owner, query: Annotated[ItemQuery, Query()]) -> InboxPage:
    """Newest first, without what has been dismissed."""
    window = query.window
    if reader.caller:
        await open_inbox(backend.runtime, reader.caller, reader.user_id, "user.read_inbox")
    async with backend.database.autocommit() as connection:
        found = await in_app.list_items(
            connection,
            NotificationSealer(backend.keyring),
            reader.user_id,
            unread=query.unread,
            before=window.before,
            limit=window.fetch,
        )
        count = await in_app.unread_count(connection, reader.user_id)
    page = window.page(found)
    return InboxPage(items=page.items, next_cursor=page.next_cursor and str(page.items[-1].position), unread=count)


@router.get("/users/{user_id}/inbox/unread-count")
async def count_unread(backend: Shared, reader: Owner) -> Unread:
    async with backend.database.autocommit() as connection:
        return Unread(unread=await in_app.unread_count(connection, reader.user_id))


@router.get(
    "/users/{user_id}/inbox/stream", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}}
)
async def stream_inbox(
    request: Request,
    backend: Shared,
    reader: Annotated[Reader, Depends(_stream_reader)],
    after: Annotated[int | None, Query(ge=0, lt=2**63, description="The newest `position` already shown.")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63, description="Overrides `after`.")] = None,
) -> Response:
    """Server-sent events: `notification` with each new item, and `unread` at the start and when the count changes."""
    if reader.caller:
        await open_inbox(backend.runtime, reader.caller, reader.user_id, "user.read_inbox")
    position = after if last_event_id is None else last_event_id
    return InboxStream(request.app.state.streams, reader.user_id, position, reader.until)


@router.post("/users/{user_id}/inbox/read")
async def mark_inbox_read(
    backend: Shared,
    reader: Owner,
    up_to: Annotated[int | None, Query(ge=0, lt=2**63, description="The newest `position` that was shown.")] = None,
) -> Unread:
    """With `up_to`, what has arrived since stays unread."""
    async with backend.database.transaction() as connection:
        await in_app.mark_all_read(connection, reader.user_id, up_to)
        return Unread(unread=await in_app.unread_count(connection, reader.user_id))


@router.post("/users/{user_id}/inbox/{item_id}/{mark}")
async def mark_inbox_item(backend: Shared, reader: Owner, item_id: str, mark: in_app.Mark) -> Unread:
    """A click also marks it read. Repeating a mark changes nothing."""
    async with backend.database.transaction() as connection:
        await in_app.mark_item(connection, reader.user_id, parse_id(item_id), mark)
        return Unread(unread=await in_app.unread_count(connection, reader.user_id))
