"""Who may send, what each reply means, and the limits."""

import asyncio

import pytest

from postroom_core.access import authenticator
from postroom_core.access.callers import Permission
from postroom_core.access.keys import create_key
from postroom_core.email.intake import EmailHandler
from postroom_core.smtp_server import connection as smtp_connection
from postroom_enqueue.submission import handler, mail_data, session
from postroom_enqueue.submission.mail_data import MAX_LINE_BYTES, MAX_MAIL_BYTES
from tests.support.suppressions import add_suppression
from tests.support.waiting import until

MAIL = b"Subject: Hello\r\n\r\nHi"


async def test_nothing_is_taken_without_a_key_that_may_send(smtp, harness):
    async with harness.runtime.database.transaction() as connection:
        viewer = await create_key(connection, "test", "viewer", [Permission.VIEW])
    line = await smtp.greeted()
    assert (await line.log_in("postroom_wrong")).startswith("535 ")
    assert "lacks the send permission" in await line.log_in(viewer.key)
    for command in ("MAIL FROM:<hello@example.com>", "RCPT TO:<pat@example.com>", "DATA"):
        assert (await line.say(command)).startswith("530 ")
    assert (await line.log_in(smtp.key)).startswith("235 ")
    assert (await line.send(MAIL)).startswith("250 2.0.0 QUEUED ")

    await harness.sql("UPDATE api_key SET expires_at = now()")
    assert await line.send(MAIL) == "550 5.7.1 the API key has expired (key_expired)"
    assert await (await smtp.greeted()).log_in(smtp.key) == "535 5.7.8 This API key has expired"
    await harness.sql("UPDATE api_key SET revoked_at = now()")
    assert await line.send(MAIL) == "550 5.7.1 the API key has been revoked (key_revoked)"
    assert await harness.sql("SELECT producer, reasons -> 0 ->> 'code' FROM command_refusal ORDER BY id") == [
        ("shop", "key_expired"),
        ("shop", "key_revoked"),
    ]
    assert await harness.count("email_message") == 1


async def test_a_producer_that_must_seal_cannot_use_smtp(smtp, harness):
    await harness.configure(producers=[{"name": "*", "require_sealed": True}])
    reply = await (await smtp.logged_in()).send(MAIL)
    assert (reply[:9], reply.endswith("(sealing_required)")) == ("550 5.7.1", True)


async def test_failed_logins_are_limited_without_locking_a_working_key_out(smtp, monkeypatch):
    monkeypatch.setattr(authenticator, "WRONG_KEYS_PER_MINUTE", session.MAX_FAILED_LOGINS)
    await smtp.logged_in()
    line = await smtp.greeted()
    for number in range(session.MAX_FAILED_LOGINS):
        assert (await line.log_in(f"wrong{number}")).startswith("535 ")
    assert (await line.reply())[:3] == "421"
    assert await line.reply() == ""
    assert (await (await smtp.greeted()).log_in("wrong")).startswith("454 ")
    await smtp.logged_in()


async def test_a_repeat_is_known_by_its_key_or_else_by_message_id_envelope_and_content(smtp):
    line = await smtp.logged_in()

    async def status(data):
        return (await line.send(data)).split()[2]

    identified = b"Message-ID: <1@app.test>\r\n" + MAIL
    assert [await status(one) for one in (identified, identified, identified + b"!")] == [
        "QUEUED",
        "DUPLICATE",
        "QUEUED",
    ]
    assert [await status(MAIL), await status(MAIL)] == ["QUEUED", "QUEUED"]
    for command in ("MAIL FROM:<hello@example.com>", "RCPT TO:<lee@example.com>", "DATA"):
        await line.say(command)
    assert "QUEUED" in await line.say(identified + b"\r\n.")

    keyed = b"X-Postroom-Idempotency-Key: k\r\nMessage-ID: <%d@app.test>\r\n" + MAIL
    assert [await status(keyed % 2), await status(keyed % 3)] == ["QUEUED", "DUPLICATE"]
    assert (await line.send(keyed % 4 + b"!")).startswith("550 5.6.0 X-Postroom-Idempotency-Key: was already used")


async def test_mail_over_the_quota_stays_with_the_client(smtp, harness):
    await harness.configure(producers=[{"name": "*", "max_per_minute": 1}])
    line = await smtp.logged_in()
    assert [(await line.send(MAIL))[:9] for _ in range(2)] == ["250 2.0.0", "451 4.7.1"]


async def test_refusals_give_every_reason_and_quote_nothing(smtp, harness):
    await harness.configure(providers=[harness.sink.provider(sending_domain="example.com")])
    line = await smtp.logged_in()
    reply = await line.send(
        b"From: Secret@elsewhere.test\r\nX-Postroom-Category: Secret\r\nSender: Secret@x.test\r\n" + MAIL
    )
    assert [one[:4] for one in reply.splitlines()] == ["550-", "550-", "550 "]
    assert "X-Postroom-Category: " in reply and "(sender_not_allowed)" in reply and "Sender: " in reply
    replies = [reply, await line.send(b"Content-Type: multipart/signed; boundary=Secret\r\n\r\n--Secret\r\n\r\n\0")]
    assert replies[-1].startswith("554 5.6.3 body: has a NUL")
    assert (await line.say("mail from: <> AUTH=<> BODY=8BITMIME")).startswith("250")
    for command in (
        "RCPT TO:<Secret>",
        "RCPT TO:<=?utf-8?q?Secret?=@example.com>",
        b"RCPT TO:<Secret\xff@x.test>",
        "Secret",
    ):
        replies.append(await line.say(command))
        assert replies[-1].startswith("5")
    assert "secret" not in "".join(replies).lower()
    stored = await harness.sql("SELECT producer, source, address_keys FROM command_refusal ORDER BY id")
    assert stored == [("shop", "smtp", ["pat@example.com"])] * 2 + [("shop", "smtp", [])] * 3
    assert await harness.count("email_message") == 0


async def test_a_suppressed_recipient_is_stored_and_not_sent_to(smtp, harness):
    async with harness.runtime.database.transaction() as connection:
        await add_suppression(connection, "pat@example.com", source="test")
    assert (await (await smtp.logged_in()).send(MAIL)).startswith("250 2.0.0 SUPPRESSED ")
    assert await harness.sql("SELECT state FROM delivery") == [("SUPPRESSED",)]


@pytest.mark.parametrize("fault", [ConnectionRefusedError("Secret"), ZeroDivisionError("Secret")])
async def test_a_fault_of_ours_is_temporary_and_stores_nothing(smtp, harness, monkeypatch, fault):
    async def fail(*_):
        raise fault

    line = await smtp.logged_in()
    with monkeypatch.context() as patch:
        patch.setattr(handler, "OUTAGE_WAIT_SECONDS", 0)
        patch.setattr(EmailHandler, "store", fail)
        assert await line.send(MAIL) == "451 4.3.0 Postroom cannot take this now; try again later"
    assert [await harness.count(table) for table in ("email_message", "parked_command")] == [0, 0]
    assert "QUEUED" in await line.send(MAIL)


async def test_250_waits_for_the_commit_and_a_drain_waits_for_the_250(smtp, harness):
    idle, sending = await smtp.logged_in(), await smtp.logged_in()
    async with harness.runtime.database.transaction() as connection:
        await connection.exec_driver_sql("LOCK TABLE email_message")
        reply = asyncio.create_task(sending.send(MAIL))
        await until(lambda: harness.count("pg_locks WHERE NOT granted AND relation = 'email_message'::regclass"))
        smtp.runtime.stopping.set()
        assert (await idle.reply()).startswith("421 ")
        assert not reply.done()
    assert "QUEUED" in await reply
    assert (await sending.reply()).startswith("421 ")


async def test_a_mail_that_is_cut_off_is_not_stored(smtp, harness):
    line = await smtp.logged_in()
    await line.begin()
    line.writer.write(MAIL + b"\n.\nMAIL FROM:<hello@example.com>\r\n")
    line.writer.write_eof()
    assert await line.reply() == ""
    assert await harness.count("email_message") == 0


async def test_the_limits_of_a_session_and_that_their_refusals_are_stored(smtp, harness, monkeypatch):
    line = await smtp.logged_in()
    assert f"SIZE {MAX_MAIL_BYTES}" in await line.say("EHLO app")
    reply = await line.say(f"MAIL FROM:<hello@example.com> SIZE={MAX_MAIL_BYTES + 1}")
    assert reply.startswith("552 5.3.4 a mail may carry at most 25 MiB of files")
    assert (await line.say("MAIL FROM:<hello@example.com> RET=FULL")).startswith("550 ")
    assert (await line.say("NOOP " + "x" * 100_000)).startswith("500 ")
    monkeypatch.setattr(mail_data, "MAX_MAIL_BYTES", limit := 2_500_000)
    head = b"Subject: x\r\nContent-Type: application/zip\r\n\r\n"
    largest = (head + (b"x" * MAX_LINE_BYTES + b"\r\n") * 3)[: limit - 2]
    assert "a mail may carry at most" in await line.send(largest + b"x")
    assert "a line may hold at most" in await line.send(b"x" * 3 * limit)
    assert "a line may hold at most" in await line.send(head + b"x" * (MAX_LINE_BYTES + 1))
    assert "QUEUED" in await line.send(largest)
    await line.say("MAIL FROM:<hello@example.com>")
    replies = [await line.say(f"RCPT TO:<r{number}@example.com>") for number in range(52)] + [await line.say("DATA")]
    assert [reply[:3] for reply in replies] == ["250"] * 50 + ["550"] * 3
    stored = await harness.sql(
        "SELECT reasons -> 0 ->> 'code', cardinality(address_keys) FROM command_refusal ORDER BY id"
    )
    assert stored == [("too_large", 0), ("invalid_command", 0), *[("too_large", 1)] * 3, ("too_many_recipients", 50)]


async def test_connections_are_limited(start_smtp):
    smtp = await start_smtp(POSTROOM_SMTP_MAX_CONNECTIONS="1")
    first = await smtp.greeted()
    assert (await (await smtp.open()).reply()).startswith("421 4.3.2 Too many connections")
    await first.say("QUIT")
    assert await first.reply() == ""
    await smtp.greeted()


async def test_idle_slow_and_anonymous_clients_are_let_go(start_smtp, monkeypatch):
    idle = await (await start_smtp(POSTROOM_SMTP_IDLE_SECONDS="0.2")).open()
    assert [(await idle.reply())[:9], (await idle.reply())[:9], await idle.reply()] == ["220 postr", "421 4.4.2", ""]

    smtp = await start_smtp()
    slow = await smtp.logged_in()
    monkeypatch.setattr(smtp_connection, "DATA_SECONDS", 0.05)
    await slow.begin()
    assert "took too long" in await slow.reply()

    monkeypatch.setattr(session, "LOGIN_SECONDS", 0.1)
    anonymous = await smtp.open()
    assert [(await anonymous.reply())[:3], await anonymous.reply()] == ["220", "421 4.7.0 No AUTH in time"]
