import asyncio
import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from prometheus_client import REGISTRY
from standardwebhooks import Webhook

from postroom_cli.operator import local_caller
from postroom_core.admin import accounts
from postroom_core.events.status import StatusEvent, StatusEvents
from postroom_core.events.types import EventType
from postroom_dispatcher.channels.status_events import StatusEventChannel
from tests.support.feedback import work_off
from tests.support.harness import mail
from tests.support.hooks import Resend
from tests.support.waiting import until

SECRETS = [Resend().secret, Resend().secret]


class Receiver:
    """Answers with `replies`, a status line and headers each, then with 204. None hangs up."""

    def __init__(self):
        self.posts = []
        self.replies = []

    async def handle(self, reader, writer):
        request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        self.posts.append((request, headers, await reader.readexactly(int(headers["content-length"]))))
        if reply := self.replies.pop(0) if self.replies else "204 No Content":
            writer.write(f"HTTP/1.1 {reply}\r\nconnection: close\r\n\r\n".encode())
        writer.close()


@pytest.fixture
async def receiver(harness, environ, broker_url):
    environ.update(
        POSTROOM_BROKER_URL=broker_url, POSTROOM_ALLOWED_NETWORKS="127.0.0.1/32", EMAIL_CRM=",".join(SECRETS)
    )
    receiver = Receiver()
    async with await asyncio.start_server(receiver.handle, "127.0.0.1", 0) as server:
        receiver.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/hooks?from=postroom"
        receiver.endpoint = {"name": "crm", "url": receiver.url, "secret_env": "EMAIL_CRM"}
        await harness.configure(endpoints=[receiver.endpoint])
        yield receiver


async def emit(harness):
    async with harness.runtime.database.transaction() as connection:
        await StatusEvents().emit(connection, [StatusEvent(EventType.PROVIDER_UNHEALTHY, {"provider": "relay"})])


async def attempt_now(harness):
    """The outcome and code of the newest attempt."""
    await harness.sql("UPDATE delivery SET due_at = now() WHERE state = 'WAITING'")
    await harness.sql("UPDATE destination_health SET held_until = NULL")
    await work_off(harness.runtime, StatusEventChannel(harness.runtime))
    return (await harness.sql("SELECT outcome, code FROM delivery_attempt ORDER BY started_at DESC"))[0]


async def test_an_event_goes_to_the_exchange_and_signed_to_a_url(receiver, harness, broker, start_sending):
    await harness.configure(endpoints=[receiver.endpoint, {"name": "bus", "events": ["email.sent"]}])
    queue = await broker.declare_queue(exclusive=True)
    await queue.bind("postroom.events", "email.*")
    await start_sending()
    result = await harness.submit(mail(idempotency_key="order:17", linked_record={"table": "orders", "id": "17"}))

    published = await until(lambda: queue.get(fail=False))
    ((request, headers, body),) = await until(lambda: receiver.posts)
    assert request == "POST /hooks?from=postroom HTTP/1.1"
    for secret in SECRETS:
        posted = Webhook(secret).verify(body, headers)
    on_bus = json.loads(published.body)
    assert (headers["webhook-id"], published.message_id) == (posted["id"], on_bus["id"])
    assert posted["type"] == on_bus["type"] == published.routing_key == "email.sent"
    assert posted["data"] == on_bus["data"]
    assert posted["data"] == {
        "tenant": "default",
        "message_id": result.message_id,
        "rfc_message_id": result.rfc_message_id,
        "producer": "default",
        "idempotency_key": "order:17",
        "category": "TRANSACTIONAL",
        "template": None,
        "linked_record": {"table": "orders", "id": "17"},
    }


async def test_a_post_is_repeated_unchanged_until_a_2xx_and_follows_no_redirect(receiver, harness):
    receiver.replies = ["500 Oops", f"307 Moved\r\nlocation: {receiver.url}", None, "429 Slow\r\nretry-after: 7"]
    await emit(harness)
    outcomes = [(await attempt_now(harness))[0] for _ in range(5)]
    assert outcomes == ["transient", "transient", "unknown", "throttled", "accepted"]
    assert len(receiver.posts) == 5
    assert len({(headers["webhook-id"], body) for _, headers, body in receiver.posts}) == 1


async def test_410_disables_an_endpoint_until_it_is_applied_again(receiver, harness):
    receiver.replies = ["410 Gone"]
    await emit(harness)
    await attempt_now(harness)
    await emit(harness)
    await attempt_now(harness)
    assert (len(receiver.posts), await harness.count("status_event")) == (1, 1)
    assert [change.detail for change in await harness.configure(endpoints=[receiver.endpoint])] == ["enabled"]
    assert await attempt_now(harness) == ("accepted", "204")


async def test_events_wait_while_the_address_is_internal_or_the_secret_unset(receiver, harness, environ):
    await emit(harness)
    for variable, code in [("POSTROOM_ALLOWED_NETWORKS", "internal_address"), ("EMAIL_CRM", "credential")]:
        value = environ.pop(variable)
        assert await attempt_now(harness) == ("account_fault", code)
        environ[variable] = value
    assert (receiver.posts, await harness.sql("SELECT spent FROM delivery")) == ([], [(0,)])
    assert await attempt_now(harness) == ("accepted", "204")


async def test_retry_after_may_be_a_date(receiver, harness):
    in_ten_minutes = format_datetime(datetime.now(UTC) + timedelta(minutes=10), usegmt=True)
    receiver.replies = [f"429 Slow\r\nretry-after: {in_ten_minutes}"]
    await emit(harness)
    await attempt_now(harness)
    assert await harness.count("destination_health WHERE held_until > now() + interval '8 minutes'") == 1


async def test_an_event_that_no_queue_is_bound_for_waits_and_holds_up_no_other_type(harness, broker, start_sending):
    def healthy():
        return REGISTRY.get_sample_value("postroom_provider_healthy", {"channel": "status_event", "provider": "bus"})

    await harness.configure(endpoints=[{"name": "bus", "max_per_minute": 1000}])
    queue = await broker.declare_queue(exclusive=True)
    await queue.bind("postroom.events", "email.refused")
    await start_sending(POSTROOM_PROBE_SECONDS="0.2")
    await harness.submit([mail()] * 3)
    await until(lambda: healthy() == 0)
    dead_letters = {"channel": "status_event", "provider": "bus:email.sent"}
    assert REGISTRY.get_sample_value("postroom_dead_letters_total", dead_letters) == 0
    state = await accounts.get(harness.runtime, local_caller(), "webhook", "bus")
    reason = "unroutable because no queue is bound to postroom.events for email.sent"
    assert (state.condition, state.last_failure_reason) == ("unhealthy", reason)

    await harness.submit(mail(to="nonsense"))
    assert (await until(lambda: queue.get(fail=False))).routing_key == "email.refused"
    unbound = "delivery JOIN status_event USING (id) WHERE type = 'email.sent'"
    assert await harness.count(f"{unbound} AND (state = 'SENT' OR spent > 0)") == 0
    assert await harness.sql("SELECT DISTINCT name FROM destination_usage") == [("bus",)]

    await queue.bind("postroom.events", "email.sent")
    assert [(await until(lambda: queue.get(fail=False))).routing_key for _ in range(3)] == ["email.sent"] * 3
    await until(lambda: healthy() == 1)


async def test_events_that_wait_for_a_queue_follow_a_change_to_the_endpoint(receiver, harness):
    await harness.configure(endpoints=[{"name": "crm"}])
    await emit(harness)
    await harness.configure(endpoints=[{"name": "crm", "events": ["email.*"]}])
    await work_off(harness.runtime, StatusEventChannel(harness.runtime))
    assert await harness.sql("SELECT state FROM delivery") == [("CANCELLED",)]

    await harness.configure(endpoints=[{"name": "crm"}])
    await emit(harness)
    await harness.configure(endpoints=[receiver.endpoint])
    assert (await attempt_now(harness)).outcome == "accepted"
