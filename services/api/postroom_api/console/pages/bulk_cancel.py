"""Cancelling the waiting mail that a search matches, after a page that says how much that is."""

from starlette.responses import Response

from postroom.errors import PostroomError
from postroom_api.console.formats import counted
from postroom_api.console.request import ConsoleRequest, local_path
from postroom_api.console.routes import Pages
from postroom_api.console.search import unseal_search
from postroom_core.access.callers import Permission
from postroom_core.admin import bulk_cancel as operations
from postroom_core.email.filters import MessageFilter
from postroom_core.email.lookup import parse_id

pages = Pages()


def _filter(visit: ConsoleRequest, sealed: str) -> MessageFilter:
    wanted = unseal_search(visit, sealed).as_one_filter
    if wanted is None:
        raise PostroomError("mail is cancelled by its producer, its template or the start of its key, as in order:*")
    return wanted


@pages.get("/waiting/cancel", Permission.MANAGE)
async def confirm(visit: ConsoleRequest) -> Response:
    sealed = visit.query("q") or ""
    wanted = _filter(visit, sealed)
    waiting = await operations.count_waiting(visit.runtime, visit.caller, wanted)
    return visit.render(
        "messages/cancel.html",
        terms=operations.filter_terms(wanted),
        waiting=waiting,
        others=_listed(0, waiting.notifications, waiting.other_deliveries),
        takes_notifications=not operations.filter_problem(wanted, notifications=True),
        sealed=sealed,
        back=local_path(visit.query("back"), f"/messages?q={sealed}"),
    )


@pages.action("/waiting/cancel", Permission.MANAGE, back="/messages")
async def cancel(visit: ConsoleRequest) -> Response:
    wanted, notifications = _filter(visit, visit.field("q")), bool(visit.field("notifications"))
    done = await operations.cancel_matching(
        visit.runtime, visit.caller, wanted, notifications=notifications, up_to_id=parse_id(visit.field("up_to_id"))
    )
    left = done.waiting
    cancelled = _listed(done.cancelled, done.cancelled_notifications, done.cancelled_other_deliveries)
    still = _listed(left.messages, left.notifications, left.other_deliveries)
    words = f"Cancelled {cancelled or 'nothing'}." + (f" Still waiting: {still}." if still else "")
    return visit.redirect(local_path(visit.field("back"), "/messages"), words, "warn" if still else "good")


def _listed(messages: int, notifications: int | None, others: int | None) -> str:
    parts = (
        messages and counted(messages, "message"),
        notifications and counted(notifications, "notification"),
        others and f"{others:,} {'delivery' if others == 1 else 'deliveries'} on other channels",
    )
    return ", ".join(part for part in parts if isinstance(part, str))
