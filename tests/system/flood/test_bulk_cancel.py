import asyncio
import json
from dataclasses import replace

import pytest

from postroom.errors import NotFoundError, PostroomError
from postroom.messages import MessageStatus
from postroom_core.access.callers import ForbiddenError, Permission
from postroom_core.admin import bulk_cancel, producers
from postroom_core.admin.bulk_cancel import cancel_matching, count_waiting
from postroom_core.delivery import transitions
from postroom_core.email.search import MessageFilter
from tests.support.harness import mail
from tests.support.scene import EVERYONE, TOMORROW
from tests.support.waiting import until

SHOP = MessageFilter(producer="shop")
HELLO = {"to": "pat@example.com", "template": "hello"}


async def states(harness):
    return [state for (state,) in await harness.sql("SELECT state FROM delivery WHERE channel = 'email' ORDER BY id")]


async def claim(connection, *ids):
    return await transitions.claim_if_due(
        connection, dict.fromkeys(ids, 0), worker="test", provider="relay", lease_seconds=60
    )


async def someone_waits_for_a_lock(harness):
    await until(
        lambda: harness.count("pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
    )


async def test_only_waiting_mail_is_cancelled_and_each_gets_an_event_and_an_entry(harness, runtime, monkeypatch):
    monkeypatch.setattr(bulk_cancel, "PAGE", 3)
    monkeypatch.setattr(bulk_cancel, "BATCH", 2)
    await harness.configure(endpoints=[{"name": "bus"}])
    await harness.submit([mail()] * 4 + [mail(send_after=TOMORROW), mail(category="SECURITY")], "shop")
    await harness.submit(mail(), "other")
    await harness.sql("UPDATE delivery SET state = 'SENDING', attempt = 1 WHERE id = 1")
    await harness.sql("UPDATE delivery SET state = 'SENT', attempt = 1, finished_at = now() WHERE id = 2")
    await harness.sql("UPDATE delivery SET attempt = 1 WHERE id = 3")

    waiting = await count_waiting(runtime, EVERYONE, SHOP)
    assert (waiting.messages, waiting.security, "CANCELLED" in await states(harness)) == (4, 1, False)
    done = await cancel_matching(runtime, EVERYONE, SHOP)
    assert (done.cancelled, done.waiting.messages) == (4, 0)
    assert await states(harness) == ["SENDING", "SENT", *["CANCELLED"] * 4, "WAITING"]

    events = await harness.sql("SELECT body FROM status_event WHERE type = 'email.cancelled'")
    assert sorted(json.loads(body)["data"]["message_id"] for (body,) in events) == ["3", "4", "5", "6"]
    entries = await harness.sql("SELECT action, target, detail FROM audit_entry WHERE actor = 'test' ORDER BY 1, 2")
    assert entries == [
        *[("message.cancel", id, {}) for id in "3456"],
        ("message.cancel_matching", "shop", {"producer": "shop", "cancelled": 4}),
    ]


async def test_all_that_is_given_must_hold(harness, runtime):
    await harness.configure(templates=[{"name": "hello", "subject": "Hi", "body": "Hi"}])
    for producer in ("shop", "other"):
        keyed = [HELLO | {"idempotency_key": "a_%:1"}, HELLO | {"idempotency_key": "abc:1"}]
        await harness.submit(
            [*keyed, mail(idempotency_key="a_%:2"), mail(idempotency_key="pat@example.com:1")], producer
        )
    all_three = MessageFilter(producer="shop", template="hello", key_prefix="a_%")
    counts = {
        SHOP: 4,
        MessageFilter(template="hello"): 4,
        MessageFilter(key_prefix="a_%"): 4,
        MessageFilter(template="hello", key_prefix="a_%"): 2,
        replace(SHOP, status=MessageStatus.RETRY_WAIT): 0,
        all_three: 1,
    }
    assert {by: (await count_waiting(runtime, EVERYONE, by)).messages for by in counts} == counts
    await cancel_matching(runtime, EVERYONE, all_three)
    assert await states(harness) == ["CANCELLED", *["WAITING"] * 7]

    assert (await cancel_matching(runtime, EVERYONE, MessageFilter(key_prefix="pat@example.com:"))).cancelled == 2
    assert "pat@" not in str(await harness.sql("SELECT target, detail FROM audit_entry"))


async def test_a_wrong_filter_or_caller_changes_nothing(harness, runtime):
    await harness.submit(mail(idempotency_key="k"), "shop")
    viewer = replace(EVERYONE, permissions=frozenset({Permission.VIEW, Permission.SEND}))
    for operation in (count_waiting, cancel_matching):
        for wanted, words in (
            (MessageFilter(), "name a producer"),
            (MessageFilter(status=MessageStatus.QUEUED), "name a producer"),
            (MessageFilter(key_prefix=""), "cannot be empty"),
            (replace(SHOP, status=MessageStatus.SENT), "only QUEUED and RETRY_WAIT"),
            (MessageFilter(producer="shpo"), "no producer of that name"),
        ):
            with pytest.raises(PostroomError, match=words):
                await operation(runtime, EVERYONE, wanted)
        with pytest.raises(PostroomError, match="no other filter"):
            await operation(runtime, EVERYONE, replace(SHOP, key_prefix="k"), notifications=True)
        with pytest.raises(ForbiddenError):
            await operation(runtime, viewer, SHOP)
    for operation in (producers.pause, producers.resume):
        with pytest.raises(ForbiddenError):
            await operation(runtime, viewer, "shop")
        with pytest.raises(NotFoundError):
            await operation(runtime, EVERYONE, "shpo")
    assert await states(harness) == ["WAITING"]
    assert await harness.count("audit_entry WHERE actor = 'test'") == await harness.count("destination_health") == 0


async def test_a_claim_in_progress_wins_and_the_flood_does_not_prolong_the_call(harness, runtime):
    await harness.submit([mail()] * 4, "shop")
    async with runtime.database.transaction() as dispatcher, runtime.database.transaction() as relay:
        assert await claim(dispatcher, 2)
        await relay.exec_driver_sql("UPDATE delivery SET wake_at = now() WHERE id = 3")
        cancelling = asyncio.create_task(cancel_matching(runtime, EVERYONE, SHOP))
        await someone_waits_for_a_lock(harness)
        # It has committed the rest, and holds nothing that the holders of these two could come to need.
        assert await states(harness) == ["CANCELLED", "WAITING", "WAITING", "CANCELLED"]
        await dispatcher.exec_driver_sql("SELECT FROM delivery WHERE id IN (1, 4) FOR UPDATE NOWAIT")
        assert not await claim(dispatcher, 1, 4)
        await harness.submit(mail(), "shop")
    done = await cancelling
    assert (done.cancelled, done.waiting.messages) == (3, 1)
    assert await states(harness) == ["CANCELLED", "SENDING", "CANCELLED", "CANCELLED", "WAITING"]


async def test_two_operators_at_once_count_each_mail_once(harness, runtime, monkeypatch):
    monkeypatch.setattr(bulk_cancel, "BATCH", 7)
    await harness.submit([mail()] * 60, "shop")
    both = await asyncio.gather(*(cancel_matching(runtime, EVERYONE, SHOP) for _ in range(2)))
    assert (
        sum(done.cancelled for done in both) == await harness.count("audit_entry WHERE action = 'message.cancel'") == 60
    )


async def test_notifications_are_counted_and_cancelled_only_when_asked(notifier):
    async def cancel(**order):
        answer = await notifier.call("POST", "/emails/cancel", {"matching": {"producer": "app"}} | order)
        left = answer["waiting"]
        cancelled = [answer[name] for name in ("cancelled", "cancelled_notifications", "cancelled_other_deliveries")]
        return cancelled, [left["messages"], left["notifications"], left["other_deliveries"]]

    await notifier.topic("email", "in_app")
    fanned_out = await notifier.submit()
    await notifier.dispatch("fan_out")
    waiting = await notifier.submit()
    await notifier.call(
        "POST",
        "/notifications",
        {"topic": "news", "recipients": ["user:pat"], "title": "Kept"},
        headers=await notifier.key("send", name="other"),
    )
    assert await cancel() == ([1, 0, 0], [0, 1, 1])
    assert await cancel(notifications=True) == ([0, 1, 1], [0, 0, 0])

    assert (await notifier.call("GET", f"/notifications/{waiting}"))["status"] == "CANCELLED"
    deliveries = (await notifier.call("GET", f"/notifications/{fanned_out}"))["deliveries"]
    assert deliveries == {"email": {"CANCELLED": 1}, "in_app": {"CANCELLED": 1}}
    assert "CANCELLED" in str(await notifier.why(fanned_out, "in_app"))
    await notifier.dispatch()
    assert [item["title"] for item in await notifier.inbox()] == ["Kept"]
