"""Commands that have neither a key nor a message_id."""

import asyncio
import signal
import sys
from types import SimpleNamespace

import pytest

from postroom_enqueue import receipts
from postroom_enqueue import service as enqueue
from postroom_enqueue.receipts import Receipts
from tests.support.harness import ask, mail, publish
from tests.support.processes import Service
from tests.support.waiting import until

DIES_BEFORE_THE_ACK = """
import os, signal
from aio_pika import IncomingMessage
from postroom_cli.main import main

IncomingMessage.ack = lambda self: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(receipts, "ABANDONED_AFTER_SECONDS", 0.5)


async def test_a_death_between_commit_and_ack_doubles_nothing_and_loses_nothing(harness, broker, environ, serve):
    for command in (mail(), mail(), [mail(), mail(text="Other")], mail()):
        await publish(broker, command)
    fragile = Service(environ, "enqueue")
    fragile.command = (sys.executable, "-c", DIES_BEFORE_THE_ACK)
    try:
        await fragile.launch()
        assert await until(lambda: fragile.process.returncode, timeout=60) == -signal.SIGKILL
    finally:
        await fragile.end()
    assert await harness.count("email_message") > 0

    await serve(enqueue.serve)
    assert (await ask(broker, mail()))["status"] == "QUEUED"
    await until(lambda: no_receipt_is_left(harness))
    assert await harness.count("email_message") == 6


async def no_receipt_is_left(harness):
    return not await harness.count("command_receipt")


class Message(SimpleNamespace):
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(self, redelivered):
        channel = SimpleNamespace(is_closed=False)
        super().__init__(body=b"{}", routing_key="email.send", user_id=None, message_id=None, channel=channel)
        self.redelivered = redelivered


@pytest.mark.parametrize(
    ("fate", "taken_over"),
    [("in hand", False), ("acknowledged", False), ("put back", True), ("channel lost", True), ("ack lost", True)],
)
async def test_a_receipt_passes_only_to_a_message_that_can_be_the_same_one(runtime, fate, taken_over):
    one, other, first = Receipts(runtime), Receipts(runtime), Message(redelivered=False)
    receipt = await one.take(first)
    if fate in ("acknowledged", "put back", "ack lost"):
        one.release(first, fate != "put back")
    first.channel.is_closed = fate.endswith("lost")
    taking = asyncio.gather(*(other.take(Message(redelivered=True)) for _ in range(2)))

    async def renewed_until_taken():
        await one.renew()
        return taking.done()

    await until(renewed_until_taken)
    assert taking.result().count(receipt) == taken_over
    assert len(set(taking.result())) == 2


async def test_a_receipt_that_no_message_came_back_for_is_forgotten(harness, runtime, monkeypatch):
    await Receipts(runtime).take(Message(redelivered=False))
    await harness.sql("UPDATE command_receipt SET renewed_at = now() - interval '1 day'")
    restarted = Receipts(runtime)
    await restarted.renew()
    monkeypatch.setattr(receipts, "FORGET_AFTER_SECONDS", 0)
    runtime.readiness["broker"] = lambda: False
    await restarted.renew()
    assert await harness.count("command_receipt") == 1
    runtime.readiness["broker"] = lambda: True
    await restarted.renew()
    assert await no_receipt_is_left(harness)
