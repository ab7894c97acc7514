import asyncio
import json
from collections import Counter
from functools import partial
from urllib.parse import urlsplit

import asyncpg
import pytest
from prometheus_client import REGISTRY

from postroom.commands import COMMANDS_EXCHANGE, EMAIL_SEND, MAX_BODY_BYTES, MAX_NESTING
from postroom.wire.publisher import Publisher, TooLargeError
from postroom_cli.operator import local_caller
from postroom_core.admin.parked import replay
from postroom_core.broker.topology import NOTIFICATION_COMMANDS, QUEUES, URGENT_EMAIL_COMMANDS
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import SettingError
from postroom_enqueue import service as enqueue
from postroom_enqueue.forwarder import forwarder as forwarding
from postroom_enqueue.forwarder import service, table
from postroom_enqueue.forwarder.forwarder import to_batches
from tests.support.command_line import output_of
from tests.support.harness import mail
from tests.support.waiting import until


async def depth(broker, queue=URGENT_EMAIL_COMMANDS):
    return (await broker.declare_queue(queue.name, passive=True)).declaration_result.message_count


def codes(row):
    return [reason["code"] for reason in json.loads(row["reasons"])]


@pytest.fixture
def cli(outbox):
    return partial(output_of, {"POSTROOM_OUTBOX_DATABASE_URL": outbox.url}, "outbox")


async def test_a_commit_wakes_it_and_a_rollback_sends_nothing(
    outbox, harness, sink, start_sending, start_forwarder, broker_url, monkeypatch
):
    monkeypatch.setattr(forwarding, "POLL_SECONDS", 600)
    await asyncio.gather(start_sending(), start_forwarder())
    insert = "INSERT INTO postroom_outbox (command) VALUES "
    await outbox.connection.execute(f"BEGIN; {insert} ('{json.dumps(mail(subject='Undone'))}'); ROLLBACK")
    for value in (
        f"'{json.dumps(mail())}'",
        "jsonb_build_object('to', 'lee@example.com', 'subject', 'Hello', 'text', 'x')",
    ):
        await outbox.connection.execute(f"{insert} ({value})")
        assert await outbox.answered() == []
    await outbox.add(mail(), routing_key="email.send.bulk")
    assert await outbox.answered() == []
    assert [got.message["Subject"] for got in await sink.wait_for(3)] == ["Hello"] * 3
    stored = await harness.sql("SELECT producer, lane FROM email_message JOIN delivery USING (id) ORDER BY id")
    assert stored == [(urlsplit(broker_url).username, lane) for lane in ("urgent", "urgent", "bulk")]


def test_a_key_is_added_and_nothing_else_changes():
    rows = [
        table.Row(1, "k1", '{"idempotency_key": null, "variables": {"z": 19.90, "a": [1e-7, "é", null]}}'),
        table.Row(2, "k2", '[{"to": "a"}, {"idempotency_key": "own",  "to": "a"}, {}]'),
    ]
    ((*batch,),), refusals = to_batches(rows)
    assert refusals == []
    assert [text.decode() for _, text in batch] == [
        '{"variables":{"z":19.90,"a":[1E-7,"é",null]},"idempotency_key":"k1"}',
        '{"to":"a","idempotency_key":"k2:0"}',
        '{"idempotency_key": "own",  "to": "a"}',
        '{"idempotency_key":"k2:2"}',
    ]


async def test_equal_rows_are_separate_mails_even_in_a_recreated_table(outbox, harness, serve, start_forwarder, cli):
    await asyncio.gather(serve(enqueue.serve), start_forwarder())
    await outbox.add(mail(), mail(), [mail()] * 1000, [])
    await outbox.answered()
    await outbox.connection.execute("DROP TABLE postroom_outbox;" + await cli("sql") * 2)
    await outbox.add(mail())
    assert await outbox.answered() == []
    assert await harness.count("email_message") == 1003


async def test_bad_rows_stay_with_their_reasons_and_block_nothing(outbox, harness, serve, start_forwarder, cli):
    await outbox.add(
        "{not json",
        '{"to": "a\\u0000@example.com"}',
        " " * (MAX_BODY_BYTES + 1),
        mail(subject="good"),
        [mail(subject="good too"), mail(provider="later"), 7, mail(too="x")],
    )
    await asyncio.gather(serve(enqueue.serve), start_forwarder())
    rows = await outbox.answered()
    by_code = {code: row for row in rows for code in codes(row)}
    assert sorted(by_code) == sorted(
        ["invalid_json", "invalid_character", "too_large", "invalid_command", "unknown_provider", "unknown_field"]
    )
    assert json.loads(by_code["unknown_provider"]["command"]) == mail(provider="later")
    assert await harness.count("email_message") == 2
    assert "provider: names no enabled provider (unknown_provider)" in await cli("refused")
    assert [int(row["id"]) for row in json.loads(await cli("refused", "--json"))] == [row["id"] for row in rows[::-1]]

    await harness.configure(providers=[harness.sink.provider(), harness.sink.provider(name="later", default=False)])
    fixed = str(by_code["unknown_provider"]["id"])
    assert "no refused row 999" in await cli("discard", fixed, "999", status=1)
    assert "either" in await cli("discard", status=1)
    assert await cli("retry", fixed) == "Rows waiting again: 1.\n"
    await outbox.answered()
    assert await harness.count("email_message WHERE idempotency_key ~ '^outbox.{37}[:]1$'") == 1
    assert json.loads(await cli("status", "--json")) == {"waiting": 0, "oldest_waiting_seconds": 0, "refused": 5}
    assert await cli("discard", "--all") == "Rows discarded: 5.\n"


async def test_a_parked_command_stays_and_retrying_it_as_well_as_replaying_sends_one(
    outbox, harness, serve, start_forwarder, cli, monkeypatch
):
    await asyncio.gather(serve(enqueue.serve), start_forwarder())
    with monkeypatch.context() as patch:
        patch.setattr("postroom_core.email.intake.EmailHandler.store", None)
        await outbox.add([mail()])
        assert [codes(row) for row in await outbox.answered()] == [["parked"]]
    await replay(harness.runtime, local_caller(), 1)
    await cli("retry", "--all")
    assert await outbox.answered() == []
    assert await harness.count("email_message") == 1


async def test_a_command_over_the_brokers_own_limit_is_singled_out(
    outbox, harness, serve, start_forwarder, monkeypatch
):
    publish = forwarding.RetryingRequester.publish

    async def publish_up_to_a_kilobyte(asker, routing_key, payload, *properties):
        if len(payload.body) > 1000:
            raise TooLargeError
        await publish(asker, routing_key, payload, *properties)

    monkeypatch.setattr(forwarding.RetryingRequester, "publish", publish_up_to_a_kilobyte)
    await outbox.add(mail(), mail(text="x" * 1000), mail(), mail())
    await asyncio.gather(serve(enqueue.serve), start_forwarder())
    assert [(row["id"], codes(row)) for row in await outbox.answered()] == [(2, ["too_large"])]
    assert await harness.count("email_message") == 3


async def test_the_broker_names_its_limit_and_the_next_message_goes_through(broker, broker_url):
    publisher = Publisher(broker_url)
    with pytest.raises(TooLargeError, match=f"{MAX_BODY_BYTES:,} bytes"):
        await publisher.publish(COMMANDS_EXCHANGE, EMAIL_SEND, b" " * (MAX_BODY_BYTES + 1))
    await publisher.publish(COMMANDS_EXCHANGE, EMAIL_SEND, b"[]")
    await publisher.close()
    assert await until(lambda: depth(broker)) == 1


async def test_odd_json_is_answered_row_by_row(outbox, harness, serve, start_forwarder):
    """None of it may fail a whole claim, which would hold up every row behind it."""
    numbers = ["NaN", "-Infinity", "1e999999999999999999999", "9" * 5000, "-0.0", "1E+400"]
    nested = ["[" * depth + "]" * depth for depth in (*range(MAX_NESTING - 3, MAX_NESTING + 2), 300, 100_000)]
    values = [*numbers, *nested, '"\\ud83d"', '{"\\ud83d": 1}', '{"a": 1, "a": 2}']
    odd = ['{"variables": {"x": %s}}' % value for value in values]  # noqa: UP031
    odd += ["", "null", '"text"', "[[]]", "\ufeff{}", "{} {}", '{"idempotency_key": 7}', json.dumps([{}] * 1001)]
    await outbox.add(*odd, mail())
    await asyncio.gather(serve(enqueue.serve), start_forwarder())
    rows = await outbox.answered(10)
    assert len(rows) == len(odd)
    assert all(codes(row) and "parked" not in codes(row) for row in rows)
    assert await harness.count("email_message") == 1


async def test_while_postroom_is_down_one_copy_waits_and_a_lost_one_is_repeated(
    outbox, harness, broker, serve, start_forwarder, monkeypatch
):
    monkeypatch.setattr(forwarding, "LONGEST_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(table, "CLAIM_SECONDS", 0)
    await outbox.add(*[mail()] * (table.ROWS_PER_CLAIM + 1))
    await start_forwarder()

    async def kept_asking():
        return await depth(broker) > 10

    await until(kept_asking)
    queue, bodies = await broker.get_queue(URGENT_EMAIL_COMMANDS.name), []
    for _ in range(10):
        bodies.append((await queue.get(no_ack=True)).body)
    assert [len(json.loads(body)) for body in bodies if body != b"[]"] == [table.ROWS_PER_CLAIM]
    assert await outbox.waiting() == REGISTRY.get_sample_value("postroom_outbox_waiting") == table.ROWS_PER_CLAIM + 1

    await serve(enqueue.serve)
    assert await outbox.answered() == []
    assert await harness.count("email_message") == table.ROWS_PER_CLAIM + 1


async def test_notifications_take_their_own_queue(outbox, broker, start_forwarder):
    await outbox.add({"topic": "a.b"}, routing_key="notification.send")
    await start_forwarder()
    queue = await broker.get_queue(NOTIFICATION_COMMANDS.name)
    message = await until(lambda: queue.get(no_ack=True, fail=False))
    assert json.loads(message.body)[0]["topic"] == "a.b"


async def test_it_outlives_the_producers_database_going_away(outbox, harness, serve, start_forwarder, monkeypatch):
    monkeypatch.setattr(service, "MEASURE_SECONDS", 0.05)
    _, forwarder = await asyncio.gather(serve(enqueue.serve), start_forwarder())
    name, own = urlsplit(outbox.url).path[1:], outbox.connection.get_server_pid()
    admin = await asyncpg.connect(harness.runtime.environ["POSTROOM_DATABASE_URL"])
    await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    await admin.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1 AND pid <> $2", name, own
    )
    await until(lambda: not forwarder.readiness["outbox_database"]())
    await outbox.add(mail())
    await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    await admin.close()
    assert await outbox.answered() == []
    await until(lambda: forwarder.readiness["outbox_database"]())
    assert await harness.count("email_message") == 1


async def test_a_missing_table_ends_it_with_the_cause(empty_database_url, broker_url):
    runtime = Runtime({"POSTROOM_OUTBOX_DATABASE_URL": empty_database_url, "POSTROOM_BROKER_URL": broker_url})
    with pytest.raises(SettingError, match="postroom outbox sql"):
        await service.serve(runtime)


async def test_2000_rows_arrive_once_across_kills_and_a_lost_queue(
    outbox, harness, sink, broker, start_sending, start_service, start_forwarder
):
    mails = [mail(to=f"r{number}@example.com") for number in range(2000)]
    first, second = await asyncio.gather(
        *(start_service("forwarder", POSTROOM_OUTBOX_DATABASE_URL=outbox.url) for _ in range(2))
    )

    async def waits_to_be_stored():
        return await harness.count("pg_locks WHERE NOT granted AND relation = 'email_message'::regclass")

    # The broker loses its queues, with commands in them that it had confirmed.
    second.freeze()
    await outbox.add(*mails[:600])
    await until(lambda: depth(broker))
    for queue in QUEUES:
        await broker.queue_delete(queue.name)
    await start_sending()
    assert await outbox.answered() == []

    # A forwarder is killed with its commands inside Postroom, which then stores them and answers nobody.
    async with harness.runtime.database.transaction() as connection:
        await connection.exec_driver_sql("LOCK TABLE email_message")
        await outbox.add(*mails[600:1300])
        await until(waits_to_be_stored)
        await first.end()

    # The next is killed at whatever it is doing, and two more share the rest.
    second.resume()
    await outbox.add(*mails[1300:])
    await until(lambda: harness.count("(SELECT FROM email_message OFFSET 1100) AS later"))
    await second.end()
    await asyncio.gather(start_forwarder(), start_forwarder())

    assert await outbox.answered(60) == []
    assert await harness.count("email_message") == 2000
    arrived = Counter(got.recipients[0] for got in await sink.wait_for(2000, 60))
    assert arrived == Counter(one["to"] for one in mails)
