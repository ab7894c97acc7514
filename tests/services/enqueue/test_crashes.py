import asyncio
import signal
import sys
from types import SimpleNamespace

import pytest

from postroom_cli.operator import local_caller
from postroom_core.access.visibility import EVERYTHING
from postroom_core.admin.parked import replay
from postroom_core.intake.parked import find_parked
from postroom_enqueue.crashes import CrashGuard
from tests.support.harness import mail, publish
from tests.support.processes import Service
from tests.support.waiting import until

# It ends as the kernel ends a process that has run out of memory.
FRAGILE_POSTROOM = """
import os, signal
from postroom_cli.main import main
from postroom_core.intake.idempotency import IdempotencyKeys

def key_or_die(self, command, key_of=IdempotencyKeys.of):
    if command.fields.get("source") == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    return key_of(self, command)

IdempotencyKeys.of = key_or_die
main()
"""


async def test_a_message_that_keeps_killing_enqueue_is_parked_and_its_neighbours_are_stored(harness, broker, environ):
    poison = [mail(idempotency_key="first"), mail(to="sam@example.com", source="poison", text="zq7secret")]
    neighbours = [mail(idempotency_key=str(number)) for number in range(20)]
    for command in (*neighbours[:10], poison, *neighbours[10:]):
        await publish(broker, command)
    enqueue, deaths = Service(environ, "enqueue"), 0
    enqueue.command = (sys.executable, "-c", FRAGILE_POSTROOM)

    async def dead_or_done():
        stored = await harness.count("parked_command"), await harness.count("email_message")
        return enqueue.process.returncode or stored == (1, 20)

    try:
        await enqueue.launch()
        while await until(dead_or_done, timeout=90) == -signal.SIGKILL and deaths < 5:
            deaths += 1
            await enqueue.launch()
    finally:
        status = await enqueue.end(signal.SIGTERM)
    assert (deaths, status) == (4, 0)
    assert await harness.count("command_attempt WHERE alone") == 0
    assert "zq7secret" not in str([enqueue.output, await harness.sql("SELECT * FROM parked_command")])
    async with harness.runtime.database.autocommit() as connection:
        (parked,) = await find_parked(connection, EVERYTHING, address="sam@example.com")
    assert (parked.idempotency_key, parked.error.split()[0]) == ("first", "ConsumerKilled")

    assert (await replay(harness.runtime, local_caller(), int(parked.id))).status == "QUEUED"
    assert (await harness.count("parked_command"), await harness.count("email_message")) == (0, 22)


def message(body, redelivered=True):
    return SimpleNamespace(body=body, redelivered=redelivered, routing_key="email.send", user_id=None, message_id=None)


class Process:
    """A crash guard with messages in hand. Handling a message takes until `finish` is set."""

    def __init__(self, runtime):
        self.guard = CrashGuard(runtime)
        self.begun = []
        self.finish = asyncio.Event()
        self._tasks = []

    def take(self, message):
        async def handle():
            self.begun.append(message.body)
            await self.finish.wait()
            return "handled"

        async def park():
            return "parked"

        self._tasks.append(asyncio.create_task(self.guard.run(message, handle, park)))
        return self._tasks[-1]

    async def lose_channel(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def die(self):
        async def too_late(*_):
            """A process that is killed deletes none of its records."""

        self.guard._delete = too_late
        await self.lose_channel()


async def kill_while_handling(runtime, one):
    process = Process(runtime)
    process.take(one)
    await until(lambda: process.begun)
    await process.die()


async def outcome(runtime, one):
    process = Process(runtime)
    process.finish.set()
    result = await process.take(one)
    await process.guard.clear()
    return result


@pytest.mark.parametrize(("kills", "expected"), [(3, "handled"), (4, "parked")])
async def test_only_a_fourth_death_parks_a_message(harness, kills, expected):
    for number in range(kills):
        await kill_while_handling(harness.runtime, message(b"a", redelivered=number > 0))
    assert await outcome(harness.runtime, message(b"a")) == expected
    assert await harness.count("command_attempt") == 0


async def test_any_number_of_kills_parks_nothing_while_each_process_finishes_some_message(harness):
    waiting = [message(b"%d" % number) for number in range(8)]
    while waiting:
        process = Process(harness.runtime)
        tasks = [process.take(one) for one in waiting]
        await until(lambda: process.begun)  # noqa: B023
        if len(process.begun) == 1:
            process.finish.set()
            process.finish.clear()
            assert await next(asyncio.as_completed(tasks)) == "handled"
            waiting = [one for one in waiting if one.body != process.begun[0]]
            await until(lambda: len(process.begun) == 2 or not waiting)  # noqa: B023
        await process.die()


async def test_lost_channels_and_orderly_stops_count_against_no_message(harness):
    await kill_while_handling(harness.runtime, message(b"a"))
    for _ in range(5):
        process = Process(harness.runtime)
        process.take(message(b"a"))
        await until(lambda: process.begun)  # noqa: B023
        await process.lose_channel()
        await process.guard.clear()
    assert await outcome(harness.runtime, message(b"a")) == "handled"


async def test_equal_messages_in_the_hands_of_living_replicas_are_not_parked(harness):
    replicas = [Process(harness.runtime) for _ in range(5)]
    tasks = []
    for count, replica in enumerate(replicas, 1):
        tasks.append(replica.take(message(b"a")))

        async def recorded(count=count):
            return await harness.count("command_attempt") == count

        await until(recorded)
    for replica in replicas:
        replica.finish.set()
    assert await asyncio.gather(*tasks) == ["handled"] * 5


async def test_only_a_small_new_message_passes_a_slow_suspect(harness):
    await kill_while_handling(harness.runtime, message(b"suspect"))
    process = Process(harness.runtime)
    tasks = [process.take(message(b"suspect"))]
    await until(lambda: process.begun)
    others = (message(b"x" * 100_000, redelivered=False), message(b"again"), message(b"reset", redelivered=False))
    tasks += map(process.take, others)
    await until(lambda: b"reset" in process.begun)
    assert process.begun == [b"suspect", b"reset"]
    process.finish.set()
    assert await asyncio.gather(*tasks) == ["handled"] * 4
