import asyncio

from postroom_core.broker.consumer import Consumers, Subscription
from postroom_core.broker.topology import URGENT_EMAIL_COMMANDS
from postroom_core.runtime import byte_limit
from tests.support.harness import publish
from tests.support.waiting import until

LARGE = byte_limit.SMALL_INPUT_BYTES + 1


def consuming(handle):
    return lambda runtime: Consumers(runtime, [Subscription(URGENT_EMAIL_COMMANDS, handle, 100)]).run()


async def test_large_messages_wait_in_the_broker_and_each_is_handled_once(broker, serve, monkeypatch):
    monkeypatch.setattr(byte_limit, "MEDIUM_ROOM", LARGE)
    begun, go_on = [], asyncio.Event()

    async def handle(message):
        begun.append(message.message_id)
        if len(message.body) == LARGE:
            await go_on.wait()

    for number in range(6):
        await publish(broker, b"x" * LARGE, message_id=str(number))
    await publish(broker, b"x", message_id="small")
    await serve(consuming(handle))
    await until(lambda: "small" in begun)
    assert begun == ["0", "small"]

    # The broker gives some of what the first replica asks for again to this one.
    await serve(consuming(handle))
    go_on.set()
    await until(lambda: len(begun) == 7)
    assert set(begun) == {*map(str, range(6)), "small"}


async def test_a_message_whose_handler_fails_comes_again(broker, serve):
    tries = []

    async def handle(message):
        tries.append(message.redelivered)
        if len(tries) == 1:
            raise OSError

    await serve(consuming(handle))
    await publish(broker, b"x" * LARGE)
    await until(lambda: tries == [False, True])
