"""Finding mail, what happened to it, and what can be done about it."""

from collections.abc import Mapping

from starlette.responses import Response

from postroom.errors import PostroomError
from postroom.messages import MessageStatus
from postroom_api.console.captions import captions_of
from postroom_api.console.formats import counted
from postroom_api.console.related import Related, find_related, similar_addresses, suppressions_against
from postroom_api.console.renderer import SENT_MAIL_POLICY
from postroom_api.console.request import PAGE_SIZE, ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_api.console.search import Search, read_text, seal_search, search_messages, unseal_search
from postroom_api.console.status_explanation import explain_status, read_circumstances
from postroom_api.console.timeline import deeds_on, timeline_of
from postroom_core.access.callers import Permission
from postroom_core.admin import messages as operations
from postroom_core.admin.bulk_cancel import filter_problem
from postroom_core.email.lookup import get_message
from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.templates.rows import load_templates

pages = Pages()


def _typed_search(given: Mapping[str, str]) -> Search:
    """A producer's name is taken as it is, because a broker user's may end in a space."""
    typed = {name: given.get(name, "") for name in Search.model_fields}
    return Search.model_validate(
        {name: value if name == "producer" else value.strip() for name, value in typed.items() if value.strip()}
    )


@pages.post("/search", Permission.VIEW)
async def submit_search(visit: ConsoleRequest) -> Response:
    """Posted and then sealed, since it is usually an address, and proxies log URLs."""
    search = _typed_search({name: visit.field(name) for name in Search.model_fields})
    return visit.redirect(f"/messages?q={seal_search(visit, search)}")


@pages.get("/messages", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    sealed = visit.query("q")
    search = unseal_search(visit, sealed) if sealed else _typed_search(visit.request.query_params)
    related, similar = Related(), []
    async with visit.database.autocommit() as connection:
        found = await search_messages(connection, search, before=visit.before, limit=PAGE_SIZE + 1)
        captions = await captions_of(connection, found)
        template_names = list(await load_templates(connection))
        if search.text and not visit.before:
            readings = read_text(search.text)
            related = await find_related(connection, Blocklist(visit.runtime), readings)
            similar = await similar_addresses(connection, readings)
    return visit.render(
        "messages/list.html",
        search=search,
        sealed=seal_search(visit, search),
        cancellable=(wanted := search.as_one_filter) is not None and not filter_problem(wanted),
        page=visit.page(found),
        captions=captions,
        related=related,
        similar=similar,
        statuses=list(MessageStatus),
        template_names=template_names,
    )


@pages.get("/messages/{id}", Permission.VIEW)
async def show(visit: ConsoleRequest) -> Response:
    async with visit.database.transaction() as connection:
        # One moment for all of it, or a send in between would make the parts contradict each other.
        await connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        message = await get_message(connection, visit.id)
        around = await read_circumstances(connection, message)
        captions = await captions_of(connection, [message])
        deeds = await deeds_on(connection, visit.id)
        suppressed = await suppressions_against(connection, Blocklist(visit.runtime), message)
    return visit.render(
        "messages/message.html",
        message=message,
        captions=captions,
        standing=explain_status(message, around, still_suppressed=bool(suppressed)),
        has_content=around.has_content,
        suppressed=suppressed,
        timeline=timeline_of(message, deeds, with_actors=visit.caller.may(Permission.ADMIN)),
        copies=[deed.detail["copy"] for deed in deeds if deed.action == "message.resend"],
    )


@pages.post("/messages/{id}/body", Permission.ADMIN)
async def body(visit: ConsoleRequest) -> Response:
    content = await operations.read_body(visit.runtime, visit.caller, visit.id)
    page = visit.render("messages/body.html", id=visit.id, mail=content)
    page.headers["Content-Security-Policy"] = SENT_MAIL_POLICY
    return page


@pages.action("/messages/{id}/resend", Permission.MANAGE, back="/messages/{id}")
async def resend(visit: ConsoleRequest) -> Response:
    result = await operations.resend(visit.runtime, visit.caller, visit.id)
    return visit.to_message(result, f"the copy of message {visit.id}")


@pages.action("/messages/{id}/cancel", Permission.MANAGE, back="/messages/{id}")
async def cancel(visit: ConsoleRequest) -> str:
    await operations.cancel(visit.runtime, visit.caller, visit.id)
    return "Cancelled."


@pages.action("/messages/{id}/send-now", Permission.MANAGE, back="/messages/{id}")
async def send_now(visit: ConsoleRequest) -> str:
    await operations.send_now(visit.runtime, visit.caller, visit.id)
    return "It is due now, and first in line. A pause or a rate limit still holds."


@pages.action("/dead-letters/replay", Permission.MANAGE, back="/messages?status=DEAD_LETTER")
async def replay(visit: ConsoleRequest) -> str:
    if matching := visit.field("matching"):
        count = await operations.replay_matching(visit.runtime, visit.caller, unseal_search(visit, matching).filter)
        return f"Replayed {counted(count, 'dead letter')}."
    if not (ids := visit.ids("id")):
        raise PostroomError("choose the dead letters to replay")
    count = len(await operations.replay_dead_letters(visit.runtime, visit.caller, ids))
    if count < len(ids):
        raise PostroomError(
            f"replayed {count} of {len(ids)}; the rest have been replayed or resent, or have no content"
        )
    return f"Replayed {counted(count, 'dead letter')}."
