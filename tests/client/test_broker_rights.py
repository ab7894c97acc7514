"""Postroom and a producer on a RabbitMQ that gives each exactly the rights that docs/production.md lists."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import aio_pika
import pytest
from aiormq.exceptions import ChannelAccessRefused

from postroom import AsyncClient, Email
from postroom_enqueue import service as enqueue

ROOT = Path(__file__).parents[2]


async def test_a_producer_gets_replies(restartable_rabbitmq, harness, serve, tmp_path):
    guide = (ROOT / "docs/production.md").read_text()
    rights = re.findall(r"set_permissions -p postroom (\w+) '(.*)' '(.*)' '(.*)'", guide)
    definitions = {
        "vhosts": [{"name": "rights"}],
        "users": [{"name": f"only-{user}", "password": "secret", "tags": []} for user, *_ in rights],
        "permissions": [
            {"vhost": "rights", "user": f"only-{user}", "configure": configure, "write": write, "read": read}
            for user, configure, write, read in rights
        ],
    }
    (tmp_path / "rights.json").write_text(json.dumps(definitions))
    await asyncio.to_thread(restartable_rabbitmq.control, "import_definitions", str(tmp_path / "rights.json"))
    server_url, url = (f"amqp://only-{user}:secret@127.0.0.1:{restartable_rabbitmq.port}/rights" for user, *_ in rights)
    await serve(enqueue.serve, POSTROOM_BROKER_URL=server_url)

    async with AsyncClient(url) as client:
        receipt = await client.send(Email(to="pat@example.com", subject="Hello", text="Hi"), wait=True)
    assert receipt.result.status == "QUEUED"
    example = [sys.executable, ROOT / "examples/producers/with_pika_reply.py"]
    assert await asyncio.to_thread(subprocess.check_output, example, env={"POSTROOM_BROKER_URL": url}) == b"QUEUED\n"
    assert await harness.count("email_message WHERE producer = 'only-billing'") == 2
    async with await aio_pika.connect(url) as connection:
        with pytest.raises(ChannelAccessRefused):
            await (await connection.channel()).declare_queue(exclusive=True)
