"""The home page, which shows what needs attention and then the statistics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from starlette.responses import Response

from postroom_api.console.charts import daily_chart, hourly_chart
from postroom_api.console.formats import Tone, counted, duration, sentence
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_api.console.status_explanation import OVERDUE_SECONDS
from postroom_core.accounts.account import EMAIL
from postroom_core.accounts.state import AccountState
from postroom_core.admin import accounts, inbound, inbound_sources, producers, search, statistics
from postroom_core.admin.inbound_sources import SourceSummary
from postroom_core.admin.statistics import COUNTED_UP_TO, Statistics
from postroom_core.delivery.health import Availability
from postroom_core.inbound.mailbox_states import MailboxCondition

LATEST_MESSAGES = 8

pages = Pages()


@dataclass(frozen=True, slots=True)
class Concern:
    tone: Tone
    headline: str
    detail: str
    link: str = ""
    url: str = ""


def _at_least(count: int, thing: str) -> str:
    return ("At least " if count >= COUNTED_UP_TO else "") + counted(count, thing)


def _account_concerns(states: Sequence[AccountState]) -> Iterator[Concern]:
    if not any(state.channel == EMAIL for state in states):
        yield Concern("bad", "There is no provider.", "No mail can go out until postroom apply has added one.")
    for state in states:
        name, link = f"The {state.noun} {state.name}", ("See the account", f"/accounts#{state.channel}-{state.name}")
        reason = sentence(state.last_failure_reason or "no answer")
        if state.condition is Availability.UNHEALTHY:
            yield Concern("bad", f"{name} is unhealthy.", reason, *link)
        elif state.condition is Availability.FAILING:
            yield Concern("warn", f"{name} failed at its latest attempt.", reason, *link)
        elif state.condition is Availability.PAUSED:
            yield Concern("warn", f"{name} is paused.", "Its deliveries wait until it is resumed.", *link)
        elif state.left_today == 0:
            yield Concern("warn", f"{name} has spent its quota for the day.", "Its deliveries wait.", *link)


def _backlog_concerns(figures: Statistics) -> Iterator[Concern]:
    backlog = figures.backlog
    if backlog.oldest_due_at and (late := (figures.at - backlog.oldest_due_at).total_seconds()) >= OVERDUE_SECONDS:
        detail = f"The oldest has been due for {duration(late)}."
        link = ("See why", f"/messages/{backlog.oldest_due_id}")
        yield Concern("warn", f"{_at_least(backlog.due, 'message')} waiting.", detail, *link)
    for count, thing, detail, url in (
        (backlog.dead_letters, "dead letter", "Postroom gave up on this mail.", "/messages?status=DEAD_LETTER"),
        (backlog.other_dead_letters, "other dead letter", "These are not email.", "/deliveries/dead-letters"),
        (backlog.parked, "parked command", "Intake failed or lacked a key, and no mail was made.", "/parked"),
    ):
        if count:
            yield Concern("bad", f"{_at_least(count, thing)}.", detail, "Review", url)


def _producer_concerns(paused: Sequence[str], over_quota: Sequence[str]) -> Iterator[Concern]:
    link = ("See the producer", "/producers")
    for name in paused:
        detail = "None of its deliveries goes out until it is resumed, not even SECURITY mail."
        yield Concern("warn", f"The producer {name} is paused.", detail, *link)
    for name in over_quota:
        detail = "Its mail waits until the quota has room."
        yield Concern("warn", f"The producer {name} is over its quota.", detail, *link)


def _received_concerns(unmatched: int, sources: Sequence[SourceSummary]) -> Iterator[Concern]:
    link = ("See the source", "/received/sources")
    for state in filter(None, (source.mailbox for source in sources)):
        if state.condition is MailboxCondition.FAILING:
            yield Concern("warn", f"The mailbox {state.name} cannot be read.", sentence(state.error or "failed"), *link)
        elif state.condition is MailboxCondition.NOT_POLLED:
            yield Concern("warn", f"Nothing polls the mailbox {state.name}.", "Its bounces and replies wait.", *link)
    if unmatched:
        detail, link = "No application gets such mail until it is routed.", ("Review", "/received?status=UNMATCHED")
        yield Concern("warn", f"{_at_least(unmatched, 'received mail')} unmatched.", detail, *link)


@pages.get("/", statistics.read)
async def home(request: ConsoleRequest) -> Response:
    week = request.query("period") == "week"
    figures = await request.run(statistics.read)
    paused, over_quota = await request.run_if_allowed(producers.list_held) or ((), ())
    latest = await request.run(search.find, search.Search(), before=None, limit=LATEST_MESSAGES)
    concerns = [*_producer_concerns(paused, over_quota)]
    if (states := await request.run_if_allowed(accounts.list_all)) is not None:
        states = [one for one in states if one.condition is not Availability.DISABLED]
        concerns += _account_concerns(states)
    sources = await request.run_if_allowed(inbound_sources.list_sources) or ()
    received = _received_concerns(await request.run(inbound.count_unmatched), sources)
    return request.render(
        "home.html",
        week=week,
        concerns=[*concerns, *_backlog_concerns(figures), *received],
        totals=figures.last_7_days if week else figures.last_24_hours,
        other_totals=figures.last_24_hours if week else figures.last_7_days,
        sent_chart=hourly_chart(figures.sent_per_hour if week else figures.sent_per_hour[-24:]),
        suppression_chart=daily_chart(figures.suppressions_per_day),
        accounts=states,
        latest=latest.messages,
        captions=latest.captions,
    )
