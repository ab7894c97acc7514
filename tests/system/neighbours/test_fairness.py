"""SECURITY mail goes first, then the urgent lane, then bulk, and within each the producers take turns."""

import pytest

from postroom.enums import Lane
from postroom_cli.operator import local_caller
from postroom_core.admin import messages, producers
from tests.support.harness import mail
from tests.support.smtp_sink import STALL
from tests.support.waiting import until


def subjects(sink):
    return [one.message["Subject"] for one in sink.received]


async def give_back(harness, permits):
    oldest = "SELECT min(counts_until) FROM destination_usage WHERE used >= :permits"
    await harness.sql(
        f"UPDATE destination_usage SET used = used - :permits WHERE counts_until = ({oldest})", permits=permits
    )


@pytest.mark.parametrize("dispatchers", [1, 2])
async def test_a_reset_takes_the_next_permit_from_a_flood(start, harness, sink, dispatchers):
    await harness.configure(providers=[sink.provider(max_per_minute=120)])
    running = await start(dispatchers)
    for _ in range(2):
        await harness.submit([mail(subject="Flood")] * 750, "shop")
    await running.have(120, "delivery WHERE state = 'SENT'")
    await harness.submit(mail(subject="Receipt"), "billing")
    await harness.submit(mail(subject="Reset", category="SECURITY"), "auth")
    await give_back(harness, 1)
    await sink.wait_for(121)
    await give_back(harness, 4)
    await sink.wait_for(125)
    assert subjects(sink)[120] == "Reset"
    assert "Receipt" in subjects(sink)[121:]


async def test_one_connection_goes_by_priority_and_by_turns_and_send_now_goes_first(start, harness, sink):
    await harness.configure(providers=[sink.provider(max_connections=1)])
    sink.script("END", STALL)
    running = await start()
    await harness.submit(mail(subject="first"))
    await until(lambda: sink.stalled)
    *_, hurried = await harness.submit([mail(subject="bulk"), mail(subject="hurried")], "shop", lane=Lane.BULK)
    await harness.submit([mail(subject="shop")] * 3, "shop")
    await harness.submit([mail(subject="billing")] * 2, "billing")
    await harness.submit(mail(subject="reset", category="SECURITY"), "shop", lane=Lane.BULK)
    await messages.send_now(harness.runtime, local_caller(), int(hurried.message_id))
    # By then the events have long arrived, and the stall is still too young to be passed.
    await running.have(8, "delivery WHERE state = 'WAITING' AND wake_at > due_at AND due_at < now() - interval '1 s'")
    sink.release()
    await sink.wait_for(9)
    # Either producer can have the first turn, because the relay may announce both at once.
    turns = [["shop", "billing"] * 2, ["billing", "shop"] * 2]
    assert subjects(sink) in [["first", "hurried", "reset", *order, "shop", "bulk"] for order in turns]


async def test_a_paused_producer_sends_nothing_and_holds_up_nobody(start, harness, sink):
    held = await harness.submit([mail(), mail(category="SECURITY")], "shop")
    await producers.pause(harness.runtime, local_caller(), "shop")
    running = await start()
    await running.reset("auth")
    assert await harness.count("delivery_attempt") == 1
    await producers.resume(harness.runtime, local_caller(), "shop")
    for result in held:
        await harness.reach(result, "SENT")


async def test_a_limit_for_each_second_holds_over_two_dispatchers(start, harness, sink):
    await harness.configure(providers=[sink.provider(max_per_second=10)])
    running = await start(2)
    await harness.submit([mail()] * 30)
    await running.have(30, "delivery WHERE state = 'SENT'")
    starts = [at for (at,) in await harness.sql("SELECT started_at FROM delivery_attempt ORDER BY 1")]
    assert min((later - earlier).total_seconds() for earlier, later in zip(starts, starts[10:], strict=False)) >= 1


async def test_recipients_are_counted_and_a_mail_with_too_many_holds_up_no_other(start, harness, sink, becomes):
    await harness.configure(providers=[sink.provider(max_per_day=10, count_recipients=True)])
    six = mail(to=[f"pat{number}@example.org" for number in range(6)])
    fits, too_many, single = await harness.submit([six, six, mail()])
    await start()
    await harness.reach(fits, "SENT")
    await harness.reach(single, "SENT")
    assert (await harness.message(too_many)).attempts == []
    assert (await becomes("relay", "healthy")).left_today == 3


async def test_large_mail_goes_a_few_at_a_time_and_small_mail_passes_it(start, harness, sink):
    large = await harness.submit([mail(to="large@example.org")] * 5, lane=Lane.BULK)
    await harness.sql("UPDATE delivery SET size_bytes = 7000000")
    sink.rule = lambda step, _, to: STALL if step == "END" and to[0].startswith("large") else None
    running = await start()
    await until(lambda: sink.stalled == 2)
    await harness.reach(await harness.submit(mail(), lane=Lane.BULK), "SENT")
    assert sink.stalled == 2
    sink.rule = lambda *_: None
    sink.release()
    await running.have(6, "delivery WHERE state = 'SENT'")
    assert await running.ends_of(large) == {("SENT", 1)}
