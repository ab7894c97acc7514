import asyncio
import signal
from contextlib import closing, suppress
from itertools import count

import pytest

from postroom_cli.stack.ports import free_port
from tests.support.listener import ROUTES, SUPPORT, Sender, stored_mails
from tests.support.received import letter
from tests.support.waiting import until

CLIENTS = 8


@pytest.mark.parametrize("protocol", ["smtp", "lmtp"])
async def test_kill_9_loses_no_accepted_mail_and_repeats_are_stored_once(harness, start_service, protocol):
    await harness.configure(inbound_routes=ROUTES)
    port, numbers, begun, accepted = free_port(), count(), [], []
    variables = {"POSTROOM_INBOUND_PORT": str(port), "POSTROOM_INBOUND_TRUSTED_NETWORKS": "127.0.0.1"}
    process = await start_service("inbound", POSTROOM_INBOUND_PROTOCOL=protocol, **variables)

    async def send_until_cut_off():
        line = await Sender.connect(port)
        with closing(line.writer), suppress(ConnectionError):
            while await line.codes("MAIL FROM:<>", f"RCPT TO:<{SUPPORT}>", "DATA") == ["250", "250", "354"]:
                begun.append(raw := letter(f"Secret {next(numbers)}", sender="secret@example.com"))
                if (await line.finish(raw)).startswith("250 "):
                    accepted.append(raw)

    traffic = asyncio.gather(*(send_until_cut_off() for _ in range(CLIENTS)))
    await until(lambda: len(accepted) >= 50 and len(begun) > len(accepted))
    await process.end(signal.SIGKILL)
    await traffic
    assert set(accepted) <= set(await stored_mails(harness))

    # No sender can tell which of its mails were stored without a reply, so here all of them come again.
    await process.start()
    line = await Sender.connect(port)
    with closing(line.writer):
        assert {(await line.send(raw, sender=""))[:3] for raw in begun} == {"250"}
    assert sorted(await stored_mails(harness)) == sorted(begun)
    assert await harness.count("delivery") == len(begun)

    metrics = (await process.get("/metrics")).text
    assert f"postroom_listener_mails_total {len(begun)}.0" in metrics
    assert await process.end(signal.SIGTERM) == 0
    assert "secret" not in (metrics + "".join(process.output)).lower()
