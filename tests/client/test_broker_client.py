import asyncio
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from postroom import AsyncClient, Attachment, Client, Email, PostroomError, UnconfirmedError
from postroom.wire.encoding import encode
from postroom_core.intake.decoder import decode_body

HELLO = Email(to="pat@example.com", subject="Hello", text="Hi")


async def test_sending_with_and_without_waiting(start_sending, broker_url, sink):
    await start_sending()
    async with AsyncClient(broker_url) as client:
        unwaited = await client.send(HELLO)
        await sink.wait_for(1)
        again = HELLO.model_copy(update={"idempotency_key": unwaited.idempotency_key})
        receipts = await client.send_many([again, HELLO, Email(to="nonsense")], wait=True)
    assert unwaited.result is None
    assert [receipt.result.status for receipt in receipts] == ["DUPLICATE", "QUEUED", "REFUSED"]


async def test_more_than_an_array_holds_is_split(start_sending, harness, broker_url):
    await start_sending()
    later = HELLO.model_copy(update={"send_after": datetime(2127, 1, 1, tzinfo=UTC)})
    async with AsyncClient(broker_url) as client:
        receipts = await client.send_many([later] * 1001, bulk=True, wait=True)
    assert len({receipt.result.message_id for receipt in receipts}) == await harness.count(
        "delivery WHERE lane = 'bulk'"
    )
    assert len(receipts) == 1001


async def test_the_blocking_client_serves_many_threads(start_sending, broker_url):
    def send_from_threads():
        with Client(broker_url) as client, ThreadPoolExecutor(4) as threads:
            return list(threads.map(lambda _: client.send(HELLO, wait=True), range(8)))

    await start_sending()
    assert len({receipt.result.message_id for receipt in await asyncio.to_thread(send_from_threads)}) == 8


FORKING = """
import os, sys
from postroom import Client, Email
email = Email(to="pat@example.com", subject="Hello", text="Hi")
with Client() as client:
    client.send(email)
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
    client.send(email)
loaded = {name.partition(".")[0] for name in sys.modules}
assert not loaded & {"sqlalchemy", "asyncpg", "faststream", "fastapi", "cryptography", "httpx", "structlog"}, loaded
"""


async def test_the_client_survives_a_fork_and_loads_no_server_dependency(start_sending, environ, sink):
    await start_sending()
    command = [sys.executable, "-c", FORKING]
    await asyncio.to_thread(subprocess.run, command, env=os.environ | environ, check=True, timeout=60)
    assert len(await sink.wait_for(3)) == 3


async def test_silence_ends_in_an_error_that_carries_the_keys(broker, broker_url):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url, wait in ((broker_url, True), (f"amqp://127.0.0.1:{closed.getsockname()[1]}/", False)):
            async with AsyncClient(url, timeout=0.3) as client:
                with pytest.raises(UnconfirmedError) as unconfirmed:
                    await client.send(HELLO.model_copy(update={"idempotency_key": "k"}), wait=wait)
            assert unconfirmed.value.idempotency_keys == ["k"]


@pytest.mark.parametrize(("wrong", "words"), [("password", "user or password"), ("vhost", "virtual host")])
async def test_a_wrong_login_is_reported_at_once(broker_url, wrong, words):
    parts = urlsplit(broker_url)
    url = broker_url.replace(f":{parts.password}@", ":wrong@") if wrong == "password" else f"{broker_url}missing"
    async with AsyncClient(url) as client:
        with pytest.raises(PostroomError, match=words):
            await client.send(HELLO)


def test_python_values_keep_their_meaning_in_json():
    variables = {"total": Decimal("19.90"), "day": date(2027, 3, 14), "items": ({"n": 1},), "none": None}
    email = Email(from_="a@example.com", variables=variables, attachments=[Attachment(filename="a", content=b"\xff")])
    fields = decode_body(encode(email).json).commands[0].fields
    assert repr(fields["variables"]) == repr(variables | {"day": "2027-03-14", "items": [{"n": 1}]})
    assert (fields["from"], fields["attachments"]) == ("a@example.com", [{"filename": "a", "content": "/w=="}])
