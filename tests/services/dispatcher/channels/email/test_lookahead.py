"""A scheduler with one connection, moved a step at a time, so that the mail behind the first is prepared ahead."""

import pytest

from postroom_cli.operator import local_caller
from postroom_core.admin import messages, suppressions
from postroom_core.delivery import lookahead
from postroom_core.delivery.scheduler import ChannelScheduler
from postroom_core.delivery.sender import Sender
from postroom_dispatcher.channels.email.channel import EmailChannel
from tests.support.engine import find_due
from tests.support.harness import mail


@pytest.fixture
async def queue(harness, runtime, sink, monkeypatch):
    """`step = await queue(commands)`; `await step()` makes one attempt."""
    monkeypatch.setattr(lookahead, "FRESH_SECONDS", 3600)
    await harness.configure(providers=[sink.provider(max_connections=1)])
    sender = Sender(runtime, EmailChannel(runtime))
    schedulers = ChannelScheduler(runtime, sender, on_work=lambda _: None)

    async def step():
        moved = await schedulers["relay"].run_once()
        await schedulers["relay"].settle()
        await sender.drain()
        return moved

    async def queue(commands):
        await harness.submit(commands)
        schedulers.offer(await find_due(runtime))
        return step

    yield queue
    await sender.channel.close()


def to(*names):
    return [mail(to=f"{name}@example.com") for name in names]


def reached(sink):
    return [one.recipients[0].partition("@")[0] for one in sink.received]


async def test_a_cancel_holds_at_once_and_a_suppression_once_the_parcel_is_old(queue, runtime, sink, monkeypatch):
    step = await queue(to("first", "cancelled", "ahead", "suppressed", "last"))
    await step()
    await messages.cancel(runtime, local_caller(), 2)
    for name in ("ahead", "suppressed"):
        await suppressions.add(runtime, local_caller(), f"{name}@example.com", source="test")
    await step()
    await step()
    monkeypatch.setattr(lookahead, "FRESH_SECONDS", 0)
    await step()
    await step()
    assert reached(sink) == ["first", "ahead", "last"]


async def test_a_failure_ends_what_was_prepared(queue, sink):
    step = await queue(to("first", "second", "third"))
    await step()
    sink.script("MAIL", *["530 5.7.0 Authentication required"] * 2)
    await step()
    assert not await step()
    assert reached(sink) == ["first"]


async def test_large_and_damaged_mail_waits_for_its_turn(queue, harness, sink):
    file = {"filename": "a.txt", "content": "aGk="}
    step = await queue([*to("first"), mail(attachments=[file]), mail(text="word " * 100_000), *to("damaged", "last")])
    await harness.sql("UPDATE email_content SET sealed = sealed || 'x' WHERE message_id = 4")
    while await step():
        pass
    assert reached(sink) == ["first", "pat", "pat", "last"]
    assert await harness.sql("SELECT code FROM delivery_attempt WHERE delivery_id = 4") == [("UnsealError",)]
