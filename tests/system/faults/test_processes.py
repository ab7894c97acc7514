"""Real processes that are killed, frozen and fed the same event again."""

import asyncio
import signal
from collections import Counter

import aio_pika
import pytest

from postroom.enums import Lane
from postroom_core.broker.topology import BULK_DUE, URGENT_DUE
from postroom_core.delivery.queues import DueEvent
from postroom_enqueue import service as enqueue
from tests.support.harness import mail, publish
from tests.support.smtp_sink import STALL
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _quick(environ, broker):
    environ.update(POSTROOM_LEASE_SECONDS="2", POSTROOM_RETRY_SECONDS="0")


def copies(sink):
    return Counter(one.message["Message-ID"] for one in sink.received)


async def all_sent(harness, count):
    async def done():
        return await harness.count("delivery WHERE state = 'SENT'") == count

    await until(done, timeout=60)


async def test_one_due_event_delivered_ten_times_to_three_dispatchers_sends_once(harness, broker, sink, start_service):
    dispatchers = await asyncio.gather(*(start_service("dispatcher", POSTROOM_LEASE_SECONDS="60") for _ in range(3)))
    pairs = [(int(result.message_id), 0) for result in await harness.submit([mail()] * 30)]
    event = DueEvent(channel="email", destination="relay", lane=Lane.URGENT, deliveries=pairs).model_dump_json()
    message = aio_pika.Message(event.encode())
    await asyncio.gather(*(broker.default_exchange.publish(message, URGENT_DUE.name) for _ in range(10)))
    await all_sent(harness, 30)
    assert await asyncio.gather(*(one.end(signal.SIGTERM) for one in dispatchers)) == [0, 0, 0]
    assert (len(sink.received), await harness.count("delivery_attempt")) == (30, 30)


async def test_a_killed_dispatcher_repeats_only_the_mail_in_flight(harness, sink, serve, start_service):
    await harness.configure(providers=[sink.provider(max_connections=1)])
    sink.script("END", None, None, STALL)
    dispatcher, _ = await asyncio.gather(start_service("dispatcher"), serve(enqueue.serve))
    results = await harness.submit([mail()] * 5)
    await until(lambda: sink.stalled)
    await dispatcher.end()
    await dispatcher.start()
    await all_sent(harness, 5)
    assert [copies(sink)[result.rfc_message_id] for result in results] == [1, 1, 2, 1, 1]
    assert [attempt.outcome for attempt in (await harness.message(results[2])).attempts] == ["unknown", "accepted"]


async def test_a_frozen_dispatcher_cannot_undo_the_newer_outcome(harness, sink, serve, start_service):
    sink.script("MAIL", STALL)
    frozen, _ = await asyncio.gather(start_service("dispatcher"), serve(enqueue.serve))
    result = await harness.submit(mail())
    await until(lambda: sink.stalled)
    frozen.freeze()
    await start_service("dispatcher")
    await harness.reach(result, "SENT")
    sink.always["END"] = "554 5.6.0 refused"
    sink.release()
    frozen.resume()
    assert (await until(lambda: frozen.events("attempt_ended")))[0]["state"] is None
    message = await harness.message(result)
    assert (message.status, [attempt.outcome for attempt in message.attempts]) == ("SENT", ["unknown", "accepted"])


async def test_killing_enqueue_midway_loses_and_doubles_nothing(harness, broker, sink, start_service):
    await asyncio.gather(*(publish(broker, mail(), message_id=f"m{number}") for number in range(600)))
    await start_service("dispatcher", POSTROOM_LEASE_SECONDS="60")
    killed = await start_service("enqueue")
    await until(lambda: harness.count("email_message"))
    await killed.end()
    assert await harness.count("email_message") < 600
    await killed.start()
    await all_sent(harness, 600)
    assert await killed.end(signal.SIGTERM) == 0
    assert await harness.count("email_message") == len(sink.received) == 600


async def test_sigterm_waits_for_a_send_and_records_it(harness, sink, start_service):
    sink.script("END", STALL)
    service = await start_service("enqueue", "dispatcher")
    result = await harness.submit(mail())
    await until(lambda: sink.stalled)
    ending = asyncio.create_task(service.end(signal.SIGTERM))
    await until(lambda: service.events("draining"))
    assert [(await service.get(path)).status_code for path in ("/readyz", "/healthz")] == [503, 200]
    assert 'postroom_backlog{channel="email",lane="urgent"}' in (await service.get("/metrics")).text
    sink.release()
    assert await ending == 0
    assert [attempt.outcome for attempt in (await harness.message(result)).attempts] == ["accepted"]


async def test_purged_due_queues_cost_only_time(harness, broker, serve, start_service):
    await serve(enqueue.serve)
    await harness.submit([mail()] * 3)
    await harness.submit([mail()] * 3, lane=Lane.BULK)
    for queue in (URGENT_DUE, BULK_DUE):
        declared = await broker.get_queue(queue.name, ensure=False)

        async def purged(declared=declared):
            return (await declared.purge()).message_count

        await until(purged)
    await start_service("dispatcher")
    await all_sent(harness, 6)
