import asyncio
import smtplib
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from postroom_cli.stack.ports import free_port
from postroom_core.access.callers import Permission
from postroom_core.access.keys import create_key
from postroom_core.runtime.resources import Runtime
from postroom_enqueue.submission import service
from tests.support.smtp_line import SmtpLine


class Line(SmtpLine):
    async def log_in(self, key):
        return await self.say(b"AUTH PLAIN " + b64encode(f"\0anyone\0{key}".encode()))

    async def begin(self):
        for command, code in [
            ("MAIL FROM:<hello@example.com>", "250"),
            ("RCPT TO:<pat@example.com>", "250"),
            ("DATA", "354"),
        ]:
            assert (await self.say(command))[:3] == code

    async def send(self, data):
        await self.begin()
        return await self.say(data + b"\r\n.")


@dataclass
class Server:
    port: int
    key: str
    runtime: Runtime
    lines: list

    async def open(self):
        self.lines.append(line := Line(*await asyncio.open_connection("127.0.0.1", self.port)))
        return line

    async def greeted(self):
        line = await self.open()
        assert (await line.reply()).startswith("220 ")
        assert (await line.say("EHLO app")).startswith("250")
        return line

    async def logged_in(self):
        line = await self.greeted()
        assert (await line.log_in(self.key)).startswith("235 ")
        return line

    @contextmanager
    def smtplib(self):
        with smtplib.SMTP("127.0.0.1", self.port, "app", timeout=30) as client:
            client.login("anyone", self.key)
            yield client

    async def sendmail(self, data, recipients=("pat@example.com",)):
        def send():
            with self.smtplib() as client:
                return client.sendmail("hello@example.com", list(recipients), data)

        return await asyncio.to_thread(send)


@pytest.fixture
async def key(runtime):
    async with runtime.database.transaction() as connection:
        return (await create_key(connection, "test", "shop", [Permission.SEND])).key


@pytest.fixture
async def start_smtp(harness, serve, key):
    lines = []

    async def start(**variables):
        port = free_port()
        return Server(port, key, await serve(service.serve, POSTROOM_SMTP_PORT=str(port), **variables), lines)

    yield start
    for line in lines:
        line.writer.close()


@pytest.fixture
async def smtp(start_smtp):
    return await start_smtp()
