"""Notifications, what was decided for each user, and the dead letters of channels other than email."""

from urllib.parse import urlencode

from starlette.responses import Response

from postroom.errors import NotFoundError, PostroomError
from postroom_api.console.formats import counted
from postroom_api.console.request import PAGE_SIZE, ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.admin import notifications as operations
from postroom_core.email.lookup import parse_id
from postroom_core.notifications.dead_letters import find_dead_letters
from postroom_core.notifications.directory import users_with_address
from postroom_core.notifications.explanations import explain, explain_recipients
from postroom_core.notifications.lookup import NotificationFilter, find_notifications, get_notification
from postroom_core.notifications.topics import load_topics

pages = Pages()


def _user_id(visit: ConsoleRequest, parameter: str = "user") -> str | None:
    """Many systems use the address as the user id, so it is sealed in URLs."""
    sealed = visit.query(parameter)
    return sealed and visit.unseal(sealed, "user")


async def _user_query(visit: ConsoleRequest) -> dict[str, str]:
    typed = visit.field("user").strip()[:1000]
    if "@" in typed:
        async with visit.database.autocommit() as connection:
            owners = await users_with_address(connection, typed)
        typed = typed if typed in owners or not owners else owners[0]
    return {"user": visit.seal(typed, "user")} if typed else {}


@pages.get("/notifications", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    wanted = NotificationFilter(topic=visit.query("topic"), user_id=_user_id(visit))
    async with visit.database.autocommit() as connection:
        found = await find_notifications(connection, wanted, before=visit.before, limit=PAGE_SIZE + 1)
        topics = await load_topics(connection, with_retired=True)
    return visit.render(
        "notifications/list.html",
        page=visit.page(found),
        topics=topics,
        topic=wanted.topic,
        user=wanted.user_id,
        user_of={one.id: wanted.user_id for one in found if wanted.user_id},
    )


@pages.post("/notifications/search", Permission.VIEW)
async def search(visit: ConsoleRequest) -> Response:
    return visit.redirect(f"/notifications?{urlencode(visit.filled('topic') | await _user_query(visit))}")


@pages.get("/notifications/{id}", Permission.VIEW)
async def notification(visit: ConsoleRequest) -> Response:
    user_id, absence = _user_id(visit), None
    async with visit.database.autocommit() as connection:
        detail = await get_notification(connection, visit.id)
        if user_id is None:
            found = await explain_recipients(connection, visit.id, after=_user_id(visit, "after"), limit=PAGE_SIZE + 1)
        else:
            try:
                found = [await explain(connection, visit.id, user_id)]
            except NotFoundError as error:
                found, absence = [], str(error)
    page = visit.page(found, lambda last: {"after": visit.seal(last.user_id, "user")})
    return visit.render(
        "notifications/notification.html", notification=detail, page=page, user=user_id, absence=absence
    )


@pages.post("/notifications/{id}/user", Permission.VIEW)
async def look_up_user(visit: ConsoleRequest) -> Response:
    return visit.redirect(f"/notifications/{visit.id}?{urlencode(await _user_query(visit))}")


@pages.action("/notifications/{id}/cancel", Permission.MANAGE, back="/notifications/{id}")
async def cancel(visit: ConsoleRequest) -> str:
    await operations.cancel_notification(visit.runtime, visit.caller, visit.id)
    return "Cancelled. Nobody will get it."


@pages.get("/topics", Permission.VIEW)
async def topics(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        return visit.render("notifications/topics.html", topics=list((await load_topics(connection)).values()))


@pages.get("/deliveries/dead-letters", Permission.VIEW)
async def dead_letters(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        found = await find_dead_letters(connection, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("notifications/dead_letters.html", page=visit.page(found))


@pages.action("/deliveries/replay", Permission.MANAGE, back="/deliveries/dead-letters")
async def replay(visit: ConsoleRequest) -> str:
    ids = [parse_id(id) for id in visit.field("page").split()[:PAGE_SIZE]] or visit.ids("id")
    if not ids:
        raise PostroomError("choose the dead letters to replay")
    replayed = await operations.replay_deliveries(visit.runtime, visit.caller, ids)
    return f"Replayed {counted(len(replayed), 'dead letter')}."
