"""The inbound port, and a mail server's side of a conversation with it."""

import asyncio
from dataclasses import dataclass

import pytest

from postroom_cli.stack.ports import free_port
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.tables import RECEIVED_MAIL
from postroom_inbound.listener import service
from tests.support.smtp_line import SmtpLine

SUPPORT = "support@in.example.com"
ROUTES = [{"name": "support", "to": [SUPPORT, "team-*@in.example.com"]}]


class Sender(SmtpLine):
    @classmethod
    async def connect(cls, port, address="127.0.0.1"):
        """`address` is the client's own, so that tests can be several clients on loopback."""
        line = cls(*await asyncio.open_connection("127.0.0.1", port, local_addr=(address, 0)))
        line.greeting = await line.reply()
        if line.greeting.startswith("220 "):
            line.offers = await line.say("LHLO mx" if line.greeting.endswith("LMTP") else "EHLO mx")
        return line

    async def codes(self, *commands):
        """Pipelines the commands."""
        self.writer.write("".join(f"{one}\r\n" for one in commands).encode(errors="surrogateescape"))
        return [(await self.reply())[:3] for _ in commands]

    async def begin(self, *recipients, sender="pat@example.com"):
        rcpt = [f"RCPT TO:<{one}>" for one in recipients or [SUPPORT]]
        assert await self.codes(f"MAIL FROM:<{sender}>", *rcpt, "DATA") == ["250"] * (1 + len(rcpt)) + ["354"]

    async def finish(self, raw):
        """`raw` ends in CRLF."""
        return await self.say((b"\r\n" + raw).replace(b"\r\n.", b"\r\n..")[2:] + b".")

    async def send(self, raw, *recipients, **envelope):
        await self.begin(*recipients, **envelope)
        return await self.finish(raw)


@dataclass
class Port:
    number: int
    runtime: Runtime
    lines: list

    async def connect(self, address="127.0.0.1"):
        self.lines.append(line := await Sender.connect(self.number, address))
        return line


@pytest.fixture
async def start_listener(harness, serve):
    """`await start_listener(protocol="lmtp")` runs the role here. Keywords are POSTROOM_INBOUND_ settings."""
    await harness.configure(inbound_routes=ROUTES)
    lines = []

    async def start(**settings):
        settings["port"] = free_port()
        variables = {f"POSTROOM_INBOUND_{name.upper()}": str(value) for name, value in settings.items()}
        return Port(settings["port"], await serve(service.serve, **variables), lines)

    yield start
    for line in lines:
        line.writer.close()


async def stored_mails(harness):
    rows = await harness.sql("SELECT * FROM inbound_content ORDER BY id")
    return [RECEIVED_MAIL.open_row(harness.runtime.keyring, row) for row in rows]
