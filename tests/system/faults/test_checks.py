"""What /readyz and `postroom doctor` say when the servers answer and still nothing could be sent."""

import asyncio
import signal
import socket
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

import psycopg
import pytest
from sqlalchemy import text

from postroom.wire.publisher import BlockedError, Publisher
from postroom_cli.commands.doctor import diagnose
from postroom_cli.commands.migrate import upgrade_schema
from postroom_cli.operator import local_caller
from postroom_cli.server_checks import DatabaseWatch, watch_broker
from postroom_cli.stack.ports import free_port
from postroom_core.admin.rekey import rekey
from postroom_core.broker.topology import QUEUES, declare_topology
from postroom_core.delivery.health import PRODUCERS, set_paused
from postroom_core.delivery.sender import Sender
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.keyring import SealingSuspendedError, generate_key
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher import service as dispatcher
from postroom_dispatcher.channels.email.channel import EmailChannel
from tests.support.api import Api
from tests.support.engine import attempt_once, find_due, pass_time
from tests.support.harness import Harness, ask, mail
from tests.support.processes import Service
from tests.support.servers import LocalServers
from tests.support.waiting import until


def failing(runtime):
    return {name for name, check in runtime.readiness.items() if not check()}


async def doctor(environ, check):
    """What it finds amiss."""
    async with Runtime(environ) as runtime:
        return [
            (one.result, one.detail) for one in await diagnose(runtime) if one.check == check and one.result != "ok"
        ]


async def failing_in(service):
    return {name for name, passes in (await service.get("/readyz")).json().items() if not passes}


async def until_only_failing(service, check):
    async def reached():
        return await failing_in(service) == {check}

    await until(reached)
    assert [(await service.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
    assert f'postroom_check_failing{{check="{check}"}} 1.0' in (await service.get("/metrics")).text


@pytest.fixture
async def launch(environ, runtime):
    """As `start_service`, for a process that will not become ready."""
    async with AsyncExitStack() as stack:

        async def launch(*roles, **variables):
            await (service := Service(environ | variables, *roles)).launch()
            stack.push_async_callback(service.end)
            return service

        yield launch


@asynccontextmanager
async def replica(environ, *keys):
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": ",".join(keys)}) as runtime:
        yield runtime


async def store_mail(environ, count, *keys):
    """As a process does that has not noticed anything wrong with its keys."""
    async with replica(environ, *keys) as runtime:
        harness = Harness(runtime, None)
        assert {result.status for result in await harness.submit([mail()] * count)} == {"QUEUED"}


async def is_fit(environ, *keys):
    async with replica(environ, *keys) as runtime:
        await DatabaseWatch(runtime).run_once()
        assert failing(runtime) == runtime.blocking_checks <= {"key_ring"}
        return not runtime.blocking_checks


async def test_a_wrong_key_is_noticed_when_data_arrives_and_then_stores_nothing(environ, harness):
    async with replica(environ, generate_key()) as wrong:
        watch = DatabaseWatch(wrong)
        assert wrong.blocking_checks == {"key_ring"}
        await watch.run_once()
        assert wrong.blocking_checks == failing(wrong) == set()

        await harness.submit(mail())
        await watch.run_once()
        assert wrong.blocking_checks == failing(wrong) == {"key_ring"}
        with pytest.raises(SealingSuspendedError) as raised:
            await Harness(wrong, None).submit(mail())
        assert is_outage(raised.value)
        assert [await harness.count(table) for table in ("delivery", "parked_command", "command_refusal")] == [1, 0, 0]
        ((result, detail),) = await doctor(wrong.environ, "keys")
        assert result == "fail" and "POSTROOM_SECRET_KEYS" in detail
    assert await doctor(environ, "keys") == []


async def test_every_step_of_a_rotation_is_fit_and_a_process_left_behind_is_not(environ, harness):
    old, new = generate_key(), generate_key()
    await store_mail(environ, 30, old)
    assert [await is_fit(environ, *keys) for keys in ([old], [old, new], [new, old], [new])] == [True] * 3 + [False]
    await store_mail(environ, 100, new, old)
    assert [await is_fit(environ, *keys) for keys in ([old], [old, new], [new, old], [new])] == [False] + [True] * 3
    ((result, detail),) = await doctor(environ | {"POSTROOM_SECRET_KEYS": new}, "keys")
    assert result == "warn" and detail.startswith("90 of the 200 oldest")
    async with replica(environ, new, old) as runtime:
        await rekey(runtime, local_caller())
    assert await doctor(environ | {"POSTROOM_SECRET_KEYS": new}, "keys") == []


@pytest.mark.parametrize(("sound", "stray", "stray_is_fit"), [(1, 10, True), (30, 10, False)])
async def test_a_few_rows_under_another_key_stop_no_healthy_process(environ, harness, sound, stray, stray_is_fit):
    right, wrong = generate_key(), generate_key()
    await store_mail(environ, sound, right)
    await store_mail(environ, stray, wrong)
    assert (await is_fit(environ, right), await is_fit(environ, wrong)) == (True, stray_is_fit)
    assert {result for result, _ in await doctor(environ | {"POSTROOM_SECRET_KEYS": right}, "keys")} == {"warn"}


async def test_an_altered_row_stops_nothing_even_if_it_is_the_only_mail(environ, harness):
    await harness.submit(mail())
    await harness.sql("UPDATE email_content SET sealed = 'something else'")
    assert await is_fit(environ, environ["POSTROOM_SECRET_KEYS"])


async def test_a_process_with_the_wrong_key_claims_nothing_and_its_api_asks_for_a_repeat(
    harness, runtime, broker, launch, serve
):
    stored, port = await harness.submit(mail()), free_port()
    await pass_time(runtime, 60)
    before = await harness.sql("SELECT state, attempt, due_at FROM delivery")
    service = await launch(
        "enqueue", "dispatcher", "api", POSTROOM_SECRET_KEYS=generate_key(), POSTROOM_API_PORT=str(port)
    )
    await until(lambda: service.events("check_failed"), timeout=90)
    assert (await service.get("/readyz")).json()["key_ring"] is False
    assert "POSTROOM_SECRET_KEYS" in service.events("check_failed")[0]["reason"]
    async with AsyncExitStack() as stack:
        client = await Api(runtime, port, stack).client("send")
        assert (await client.post("/emails", json=mail())).status_code == 503
    for queue in QUEUES:
        assert (await broker.declare_queue(queue.name, passive=True)).declaration_result.consumer_count == 0
    assert await service.end(signal.SIGTERM) == 0
    assert await harness.sql("SELECT state, attempt, due_at FROM delivery") == before

    await pass_time(runtime, 5)
    await serve(dispatcher.serve)
    assert len((await harness.reach(stored, "SENT")).attempts) == 1


async def assert_doctor_finds_it_read_only(environ):
    (detail,) = [detail for result, detail in await doctor(environ, "database") if result == "fail"]
    assert "read-only" in detail


async def test_a_read_only_database_is_waited_for_and_sessions_that_began_read_only_are_replaced(
    environ, harness, sink, broker, launch, postgres_url, database_url
):
    def set_read_only(value):
        """It is a setting of this test's own database, which a session takes when it begins and then keeps."""
        with psycopg.connect(postgres_url, autocommit=True) as connection:
            name = urlsplit(database_url).path[1:]
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")

    stored = await harness.submit(mail())
    set_read_only("on")
    service = await launch("enqueue", "dispatcher")
    await until_only_failing(service, "database_writable")
    await assert_doctor_finds_it_read_only(environ)
    assert (sink.received, service.events("claim_failed")) == ([], [])

    set_read_only("off")
    assert len((await harness.reach(stored, "SENT")).attempts) == 1
    await until(service.is_ready)
    assert (await ask(broker, mail()))["status"] == "QUEUED"
    await sink.wait_for(2)


async def test_a_standby_is_unfit_until_it_is_promoted(programs):
    with LocalServers() as servers:
        postgres = servers.postgres
        await upgrade_schema(postgres.url)
        postgres.stop()
        (postgres.directory / "data/standby.signal").touch()
        postgres.start()
        async with Runtime({"POSTROOM_DATABASE_URL": postgres.url, "POSTROOM_SECRET_KEYS": generate_key()}) as runtime:
            watch = DatabaseWatch(runtime)
            await watch.run_once()
            assert runtime.blocking_checks == failing(runtime) == {"database_writable"}
            await assert_doctor_finds_it_read_only(runtime.environ)

            async with runtime.database.autocommit() as connection:
                assert await connection.scalar(text("SELECT pg_promote()"))
            await watch.run_once()
            assert runtime.blocking_checks == failing(runtime) == set()


async def assert_stops_promptly(service):
    started = time.monotonic()
    assert await service.end(signal.SIGTERM) == 0, service.output
    assert time.monotonic() - started < 8


async def assert_sends_from_the_database(harness, service):
    results = await harness.submit([mail(category="SECURITY"), *[mail()] * 30])
    # The relay marks them as announced before it notices the fault, which leaves them to the broker for up to 5 s.
    await until(lambda: any(event["loop"] == "relay" for event in service.events("loop_failed")))
    await pass_time(harness.runtime, 5)
    await until(lambda: harness.sql("SELECT 1 FROM delivery HAVING bool_and(state = 'SENT' AND attempt = 1)"))
    assert len(harness.sink.received) == len(results)


async def test_an_alarm_fails_readiness_but_stops_no_mail_and_no_shutdown(
    environ, harness, runtime, launch, restartable_rabbitmq
):
    async def set_memory_limit(*limit):
        await asyncio.to_thread(restartable_rabbitmq.control, "set_vm_memory_high_watermark", *limit)

    async def publishes():
        with suppress(BlockedError):
            await publisher.publish("", "nowhere", b"{}", mandatory=False)
            return True

    environ["POSTROOM_BROKER_URL"] = url = restartable_rabbitmq.vhost_url("test")
    await declare_topology(url)
    service, publisher = await launch("enqueue", "dispatcher"), Publisher(url)
    watching = asyncio.create_task(watch_broker(runtime))
    try:
        await set_memory_limit("absolute", "1MB")
        await until_only_failing(service, "broker_unblocked")
        await until(lambda: failing(runtime) == {"broker_unblocked"})
        assert any(result == "fail" and "alarm" in detail for result, detail in await doctor(environ, "broker"))
        await assert_sends_from_the_database(harness, service)

        # It is more than the socket takes, so the connection cannot even be flushed.
        async with asyncio.timeout(8):
            with pytest.raises(BlockedError):
                await (stuffed := Publisher(url)).publish("", "nowhere", b"x" * 15_000_000, mandatory=False)
            await asyncio.gather(stuffed.close(), assert_stops_promptly(service))
        assert not await publishes()
    finally:
        await set_memory_limit("0.6")
    await until(lambda: not failing(runtime))
    await until(publishes)
    runtime.stopping.set()
    await asyncio.gather(watching, publisher.close())


async def test_an_unreachable_broker_fails_readiness_but_stops_no_mail_and_no_shutdown(harness, launch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"amqp://127.0.0.1:{closed.getsockname()[1]}/"
        service = await launch("enqueue", "dispatcher", POSTROOM_BROKER_URL=url)
        await until(lambda: service.events("broker_unavailable"), timeout=90)
        await assert_sends_from_the_database(harness, service)
        assert not await service.is_ready()
        await assert_stops_promptly(service)


async def test_the_doctor_warns_of_a_failing_provider_and_a_paused_producer(environ, harness, runtime, sink):
    assert await doctor(environ, "provider relay") == await doctor(environ, "producer shop") == []
    sink.always["END"] = "451 4.3.0 Try again later"
    await harness.submit(mail())
    sender = Sender(runtime, EmailChannel(runtime))
    await attempt_once(runtime, sender, await find_due(runtime))
    await sender.channel.close()
    async with runtime.database.transaction() as connection:
        await set_paused(connection, PRODUCERS, "shop", True)
    (provider,), (producer,) = await doctor(environ, "provider relay"), await doctor(environ, "producer shop")
    assert (provider[0], producer[0]) == ("warn", "warn")
    assert provider[1].startswith("failing: 451 4.3.0") and producer[1].startswith("paused")
