"""A real Postfix, set up with the manual's lines, relays Postroom's mail and brings back what answers it."""

import asyncio
import re
from pathlib import Path

from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from postroom_inbox_processor import service as inbox_processor
from tests.support.harness import mail
from tests.support.listener import SUPPORT, Sender
from tests.support.postfix import postfix
from tests.support.received import dsn, letter, token_address
from tests.support.waiting import until

MANUAL = (Path(__file__).parents[3] / "docs/inbound.md").read_text()
(MAIN_CF,) = re.findall(r"```ini\n(relay_domains.*?)```", MANUAL, re.DOTALL)


async def test_only_a_real_bounce_suppresses_and_only_its_own_recipient(
    harness, sink, start_listener, start_sending, serve
):
    listener = await start_listener(protocol="lmtp")
    gone = ["gone@example.org", "left@example.org"]
    async with postfix(unknown=gone, main_cf=MAIN_CF.replace("2526", str(listener.number))) as port:
        await harness.configure(providers=[sink.provider(port=port, bounce_domain="in.example.com")])
        await start_sending()
        await serve(inbox_processor.serve)
        dead, alive, both = await harness.submit(
            [mail(to="gone@example.org"), mail(to="pat@example.org"), mail(to=["sam@example.org", "left@example.org"])]
        )
        await harness.reach(alive, "SENT")

        returns_to = token_address(harness.runtime, "bounce", alive, 0)
        forged = token_address(Runtime({"POSTROOM_SECRET_KEYS": generate_key()}), "bounce", alive, 0)
        away = letter("I am away. 550 5.1.1 User unknown", sender="pat@example.org", Auto_Submitted="auto-replied")
        report = dsn("pat@example.org", token=forged.partition("+")[2].partition("@")[0])
        lines = [await Sender.connect(port) for _ in range(4)]
        listener.lines += lines
        *refused, queued_away, queued_report = await asyncio.gather(
            lines[0].codes("MAIL FROM:<>", f"RCPT TO:<{forged}>"),
            lines[1].codes("MAIL FROM:<victim@example.net>", "RCPT TO:<nobody@in.example.com>"),
            lines[2].send(away, returns_to, sender=""),
            lines[3].send(report, SUPPORT, "postmaster@in.example.com", sender=""),
        )
        assert refused == [["250", "550"]] * 2
        assert "queued" in queued_away and "queued" in queued_report

        message = await harness.reach(dead, "BOUNCED")
        assert [attempt.outcome for attempt in message.attempts] == ["accepted"]

        async def statuses():
            return [one.status for one in (await harness.message(both)).recipients] == ["SENT", "BOUNCED"]

        async def all_are_rejected():
            return await harness.count("inbound_message WHERE status = 'REJECTED'") == 3

        await until(statuses)
        await until(all_are_rejected)

    reasons = await harness.sql("SELECT reason FROM inbound_message ORDER BY reason")
    assert reasons == [("auto_reply",), ("unverified_report",), ("unverified_report",)]
    suppressed = await harness.sql("SELECT address_key, reason FROM suppression ORDER BY 1")
    assert suppressed == [(address, "HARD_BOUNCE") for address in gone]
    assert (await harness.message(alive)).status == "SENT"
    assert (await harness.submit(mail(to="gone@example.org"))).status == "SUPPRESSED"
