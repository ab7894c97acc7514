import asyncio
import ssl
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from postroom_cli.stack.ports import free_port
from postroom_core.inbound.arrivals import ENVELOPE_JSON, MAX_MAIL_BYTES, MAX_RECIPIENTS
from postroom_core.runtime.resources import KEY_RING_CHECK
from postroom_core.runtime.settings import SettingError
from postroom_core.storage.tables import PAYLOADS
from postroom_inbound.listener import session, store
from postroom_inbound.listener.settings import ListenerSettings
from tests.support.listener import ROUTES, SUPPORT, stored_mails
from tests.support.received import letter, token_address
from tests.support.tls import Authority
from tests.support.waiting import until

SENT = SimpleNamespace(message_id=7, rfc_message_id="<7@example.com>")


async def envelopes(harness):
    rows = await harness.sql("SELECT * FROM email_webhook_inbox ORDER BY id")
    return [ENVELOPE_JSON.validate_json(PAYLOADS.open_row(harness.runtime.keyring, row)) for row in rows]


async def test_it_takes_mail_for_its_own_addresses_only(start_listener, harness):
    line = await (await start_listener(hostname="mx.example.com")).connect()
    assert line.greeting == "220 mx.example.com ESMTP"
    assert {one[4:] for one in line.offers.splitlines()[1:]} == {
        f"SIZE {MAX_MAIL_BYTES}",
        "8BITMIME",
        "SMTPUTF8",
        "PIPELINING",
    }
    assert await line.codes("AUTH PLAIN AGEAYg==", "LHLO mx", f"VRFY {SUPPORT}") == ["500", "500", "252"]

    bounce = token_address(harness.runtime, "bounce", SENT)
    forged = bounce.replace("+a", "+b")
    unknown = ["pat@example.org", "sales@in.example.com", "postmaster@example.org", forged, "", "\udcff@in.example.com"]
    unknown += ["pat%example.org@in.example.com", f"{SUPPORT}@example.org", "@in.example.com:pat@example.org"]
    codes = await line.codes("MAIL FROM:<>", *(f"RCPT TO:<{one}>" for one in unknown), "DATA", "RSET")
    assert codes == ["250", *["550"] * len(unknown), "503", "250"]

    known = [SUPPORT, "Team-Zoë@in.example.com", "Postmaster", "postmaster@in.example.com", bounce.upper()]
    assert (await line.send(letter(), *known, sender="")).startswith("250 ")
    stored = await envelopes(harness)
    assert [(one.recipient.lower(), one.sender) for one in stored] == [(one.lower(), "") for one in known]

    await harness.configure(inbound_routes=[*ROUTES, {"name": "sales", "to": "sales@in.example.com"}])
    for sender in ("MAILER-DAEMON", "\udcff\0@example.com"):
        assert (await line.send(letter(), "sales@in.example.com", sender=sender)).startswith("250 ")
    assert [one.sender for one in await envelopes(harness)][-2:] == ["MAILER-DAEMON", "? @example.com"]


async def test_the_bytes_are_stored_untouched_and_only_crlf_ends_them(start_listener, harness):
    line = await (await start_listener()).connect()
    smuggled = b"MAIL FROM:<a@example.com>\r\nRCPT TO:<" + SUPPORT.encode() + b">\r\nDATA\r\n"
    mails = [
        b"".join(b"x" + end + smuggled for end in (b"\n.\n", b"\n.\r\n", b"\r.\r", b"\r\n.\n", b"\r\n\0.\r\n")),
        b".first\r\n.\r\n..\r\nbare\n..kept\r\n\xff\x00\r\n",
        b"x" * 3_000_000 + b"\r\n",
        # Wherever one read ends and the next begins, a doubled dot is split in some way.
        b".a\r\n" * 60_000,
        b"",
    ]
    for raw in mails:
        assert (await line.send(raw)).startswith("250 ")
    await line.begin()
    line.writer.write(b"Subject: cut off\r\n\r\nx\n.\n")
    line.writer.write_eof()
    assert await line.reply() == ""
    is_untouched = await stored_mails(harness) == mails
    assert is_untouched


async def test_lmtp_answers_for_each_accepted_recipient(start_listener, harness, monkeypatch):
    line = await (await start_listener(protocol="LMTP")).connect()
    assert await line.codes("EHLO mx", "HELO mx") == ["500", "500"]

    async def deliver(raw):
        rcpt = [f"RCPT TO:<{one}>" for one in (SUPPORT, "nobody@in.example.com", "postmaster", SUPPORT.upper())]
        assert await line.codes("MAIL FROM:<>", *rcpt, "DATA") == ["250", "250", "550", "250", "250", "354"]
        codes = [(await line.finish(raw))[:3], (await line.reply())[:3], (await line.reply())[:3]]
        assert (await line.say("VRFY x")).startswith("252 ")
        return codes

    mail = letter()
    assert await deliver(mail) == await deliver(mail) == ["250"] * 3
    monkeypatch.setattr(session, "MAX_MAIL_BYTES", len(mail))
    assert await deliver(mail) == ["250"] * 3
    assert await deliver(b"x" + mail) == await deliver(b"x" * 500_000 + mail) == ["552"] * 3
    assert await harness.sql("SELECT source FROM inbound_message") == [("lmtp",)] * 2

    assert (await line.say(f"MAIL FROM:<> SIZE={MAX_MAIL_BYTES + 1}")).startswith("552 5.3.4 ")
    many = [f"RCPT TO:<team-{number}@in.example.com>" for number in range(MAX_RECIPIENTS + 1)]
    assert await line.codes("MAIL FROM:<> BODY=8BITMIME SMTPUTF8", *many) == ["250"] * (1 + MAX_RECIPIENTS) + ["452"]


async def test_a_fault_of_ours_is_temporary_and_stores_nothing(start_listener, harness, monkeypatch):
    monkeypatch.setattr(store, "OUTAGE_WAIT_SECONDS", 0)
    port = await start_listener()
    line, mail = await port.connect(), letter("Secret", sender="secret@example.com")
    with capture_logs() as logs:
        await line.begin()
        port.runtime.blocking_checks.add(KEY_RING_CHECK)
        assert (await line.finish(mail)).startswith("451 ")
        assert await line.codes("MAIL FROM:<>", "RCPT TO:<secret@in.example.com>", "RSET") == ["250", "451", "250"]
        port.runtime.blocking_checks.clear()

        await harness.sql("ALTER TABLE inbound_content ADD CONSTRAINT broken CHECK (false)")
        try:
            assert (await line.send(mail, sender="secret@example.com")).startswith("451 ")
        finally:
            await harness.sql("ALTER TABLE inbound_content DROP CONSTRAINT broken")
    assert [one["event"] for one in logs] == ["listener_failed"] * 3 and "secret" not in str(logs).lower()
    assert await harness.count("email_webhook_inbox") == 0
    assert (await line.send(mail)).startswith("250 ")
    assert await stored_mails(harness) == [mail]


async def test_without_a_database_no_recipient_is_refused_for_good(start_listener, environ, monkeypatch):
    monkeypatch.setattr(store, "OUTAGE_WAIT_SECONDS", 0)
    monkeypatch.setitem(environ, "POSTROOM_DATABASE_URL", f"postgresql://postroom@127.0.0.1:{free_port()}/postroom")
    line = await (await start_listener()).connect()
    assert await line.codes("MAIL FROM:<>", f"RCPT TO:<{SUPPORT}>", "RCPT TO:<x@example.org>") == ["250", "451", "451"]


async def test_250_waits_for_the_commit_and_a_drain_waits_for_the_250(start_listener, harness):
    port = await start_listener()
    idle, sending = await port.connect(), await port.connect()
    async with harness.runtime.database.transaction() as connection:
        await connection.exec_driver_sql("LOCK TABLE inbound_content")
        reply = asyncio.create_task(sending.send(letter()))
        await until(lambda: harness.count("pg_locks WHERE NOT granted AND relation = 'inbound_content'::regclass"))
        port.runtime.stopping.set()
        assert (await idle.reply()).startswith("421 ")
        assert not reply.done()
    assert (await reply).startswith("250 ")
    assert (await sending.reply()).startswith("421 ")
    assert await harness.count("inbound_content") == 1


async def test_starttls_is_offered_and_not_required(start_listener, harness, tmp_path):
    authority = Authority(tmp_path)
    certificate, key = authority.issue("mx")
    line = await (await start_listener(certificate_file=certificate, key_file=key)).connect()
    assert "STARTTLS" in line.offers
    assert (await line.send(letter())).startswith("250 ")
    # A command that was slipped in before the handshake must not run after it.
    assert (await line.say("STARTTLS\r\nQUIT")).startswith("220 ")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(authority.file)
    await line.writer.start_tls(context, server_hostname="127.0.0.1")
    offers = await line.say("EHLO mx")
    assert "PIPELINING" in offers and "AUTH" not in offers and "STARTTLS" not in offers
    assert await line.codes("STARTTLS", "AUTH LOGIN") == ["503", "500"]
    assert (await line.send(letter("x" * 600_000))).startswith("250 ")
    assert await harness.count("inbound_message") == 2


async def test_only_a_trusted_server_vouches_for_senders(start_listener, harness):
    mx = await start_listener(authserv_id="mx.example.com", trusted_networks="127.0.0.2, 10.0.0.0/8")
    lmtp = await start_listener(authserv_id="OpenDMARC", protocol="LMTP")
    for line in (await mx.connect(), await mx.connect("127.0.0.2"), await lmtp.connect()):
        await line.send(letter())
    assert [one.authserv_id for one in await envelopes(harness)] == [None, "mx.example.com", "opendmarc"]


@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("AUTHSERV_ID", "mx.example.com", "needs POSTROOM_INBOUND_TRUSTED_NETWORKS or LMTP"),
        ("PROTOCOL", "imap", "POSTROOM_INBOUND_PROTOCOL is wrong"),
        ("TRUSTED_NETWORKS", "postfix", "POSTROOM_INBOUND_TRUSTED_NETWORKS is wrong"),
        ("HOSTNAME", "mx\r\n250 x", "POSTROOM_INBOUND_HOSTNAME is wrong"),
        ("KEY_FILE", "mx.key", "POSTROOM_INBOUND_CERTIFICATE_FILE is not set"),
        ("CERTIFICATE_FILE", "missing.crt", "cannot use POSTROOM_INBOUND_CERTIFICATE_FILE"),
    ],
)
def test_a_wrong_setting_is_named(name, value, problem):
    with pytest.raises(SettingError, match=problem):
        ListenerSettings.read({f"POSTROOM_INBOUND_{name}": value}).certificate()
