import asyncio
import json

import pytest

from postroom.wire.publisher import TooLargeError
from postroom_core.broker.topology import URGENT_EMAIL_COMMANDS
from postroom_core.runtime.keyring import generate_key
from postroom_enqueue import service as enqueue
from postroom_enqueue.forwarder.forwarder import RetryingRequester
from tests.support.harness import mail
from tests.support.sealing import jwk_of, seal
from tests.support.waiting import until


@pytest.fixture
def sealed(environ):
    jwk = jwk_of(environ["POSTROOM_SECRET_KEYS"])
    return lambda command: seal(command, jwk).decode()


def reasons(row):
    return [(reason["code"], reason["field"]) for reason in json.loads(row["reasons"])]


async def test_a_refused_row_stays_sealed_and_retrying_it_repeats_nothing(
    outbox, harness, serve, start_forwarder, sealed
):
    twin, array = sealed(mail()), sealed([mail(), mail(provider="later"), mail()])
    stranger = seal(mail(), jwk_of(generate_key())).decode()
    await outbox.add(twin, twin, mail(), sealed([]), array, twin[:-30], stranger)
    await outbox.connection.execute("UPDATE postroom_outbox SET fallback_key = repeat('é', 300) || id")
    await asyncio.gather(serve(enqueue.serve), start_forwarder())
    rows = await outbox.answered()
    assert [(row["command"], reasons(row)) for row in rows] == [
        (array, [("unknown_provider", "[1].provider")]),
        (twin[:-30], [("invalid_seal", None)]),
        (stranger, [("unknown_sealing_key", None), ("parked", None)]),
    ]
    assert await harness.count("email_message") == 5

    await harness.configure(providers=[harness.sink.provider(), harness.sink.provider(name="later", default=False)])
    await outbox.connection.execute(
        "UPDATE postroom_outbox SET refused_at = NULL, claimed_until = NULL WHERE id = 5; NOTIFY postroom_outbox"
    )
    assert len(await outbox.answered()) == 2
    assert await harness.count("email_message") == 6


async def test_rows_that_the_broker_lost_are_sent_again_and_one_over_its_limit_is_singled_out(
    outbox, harness, serve, start_forwarder, broker, sealed, monkeypatch
):
    publish = RetryingRequester.publish

    async def publish_up_to_a_kilobyte(requester, routing_key, payload, *properties):
        if len(payload.body) > 1000:
            raise TooLargeError
        await publish(requester, routing_key, payload, *properties)

    async def queue_with_copies():
        queue = await broker.declare_queue(URGENT_EMAIL_COMMANDS.name, passive=True)
        return queue if queue.declaration_result.message_count > 40 else None

    monkeypatch.setattr(RetryingRequester, "publish", publish_up_to_a_kilobyte)
    await outbox.add(sealed(mail(text="x" * 1000)), *(sealed(mail()) for _ in range(20)))
    await start_forwarder()
    await (await until(queue_with_copies)).purge()
    await serve(enqueue.serve)
    assert [reasons(row) for row in await outbox.answered()] == [[("too_large", None)]]
    assert await harness.count("email_message") == 20
