"""TLS, passwords and tokens against a real Dovecot, and servers that misbehave."""

import asyncio
import logging
import threading
from contextlib import asynccontextmanager, suppress

from prometheus_client import REGISTRY

from postroom_cli.stack.ports import free_port
from postroom_core.email.provider_settings import OAuth
from postroom_core.outbound.oauth import AccessTokens
from postroom_inbound.imap import connection, folder
from tests.support.dovecot import PASSWORD
from tests.support.received import letter
from tests.support.vendors.mime_apis import TokenServer
from tests.support.waiting import until

GREETING = b"* OK ready\r\n"
USUAL_ANSWERS = {
    b"CAPABILITY": b"* CAPABILITY IMAP4rev1\r\nTAG OK done\r\n",
    b"EXAMINE": b"* 2 EXISTS\r\n* OK [UIDVALIDITY 7] x\r\n* OK [UIDNEXT 3] x\r\nTAG OK done\r\n",
    b"SEARCH": b"* SEARCH 1 2\r\nTAG OK done\r\n",
}


@asynccontextmanager
async def scripted_server(answers=None, greeting=GREETING):
    """Gives an entry's settings, and the lines that it hears. It answers by the first words that a command holds."""
    heard, script = [], [*(answers or {}).items(), *USUAL_ANSWERS.items(), (b"", b"TAG OK done\r\n")]

    async def talk(reader, writer):
        writer.write(greeting)
        with suppress(OSError):
            async for line in reader:
                heard.append(line)
                writer.write(next(one for words, one in script if words in line).replace(b"TAG", line.split()[0]))
        writer.close()

    async with await asyncio.start_server(talk, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        yield {"port": port, "security": "none", "ca_file": None, "secret_env": "EMAIL_ASCII"}, heard


async def test_each_fault_has_its_code_and_shows_no_address_or_password(
    polling, mailbox, dovecot, environ, caplog, capsys
):
    caplog.set_level(logging.DEBUG)
    environ["EMAIL_WRONG"] = "wr0ng-s3cret"
    plain = {"port": dovecot.port, "security": "starttls"}
    cases = [
        (None, {}),
        (None, plain),
        ("certificate", {"ca_file": None}),
        ("certificate", plain | {"ca_file": None}),
        ("certificate", {"host": "localhost"}),
        ("ca_file", {"ca_file": "/no/such/file"}),
        ("tls", {"port": dovecot.port}),
        ("no_connection", {"port": free_port()}),
        ("no_connection", plain | {"port": dovecot.lmtp_port}),
        ("login", {"secret_env": "EMAIL_WRONG"}),
        ("credential", {"secret_env": "EMAIL_UNSET"}),
        ("folder", {}),
    ]
    mailbox.add(letter("in TLS"), folder="f0")
    mailbox.add(letter("after STARTTLS"), folder="f1")
    await polling.poll(*(mailbox.entry(name=f"n{n}", folder=f"f{n}", **own) for n, (_, own) in enumerate(cases)))
    states = await polling.states()
    assert [states[f"n{n}"].error_code for n in range(len(cases))] == [code for code, _ in cases]
    assert len(await polling.stored()) == 2
    assert "Authentication failed" in states["n9"].error and states["n10"].error == "EMAIL_UNSET is not set"
    shown = f"{states} {capsys.readouterr()} {[one.getMessage() for one in caplog.records if one.threadName == 'imap']}"
    assert [one for one in (mailbox.user, PASSWORD, "wr0ng", "pat@", "AUTHENTICATE ") if one in shown] == []

    await polling.poller.start_due_polls()
    assert [REGISTRY.get_sample_value("postroom_imap_mailbox_up", {"source": name}) for name in ("n0", "n9")] == [1, 0]


async def test_a_refused_login_is_tried_less_and_less_often(polling, mailbox, harness, environ):
    environ["EMAIL_IMAP_PASSWORD"] = "wrong"
    await polling.poll(mailbox.entry())
    await harness.sql("UPDATE imap_poll SET failing_since = now() - interval '1 hour'")
    await polling.poll()
    assert await harness.count("imap_poll WHERE due_at - now() BETWEEN '4 minutes' AND '5 minutes'") == 1

    environ["EMAIL_IMAP_PASSWORD"] = PASSWORD
    restarted = type(polling)(harness)
    await restarted.poller.start_due_polls()
    await until(lambda: harness.count("imap_poll WHERE error_code IS NULL AND failing_since IS NULL"))


async def test_xoauth2_asks_for_the_imap_scope_and_shares_the_refresh_token(polling, mailbox, dovecot, environ):
    mailbox.add(mail := letter())
    async with TokenServer() as tokens:
        environ.update(tokens.environ)
        oauth = tokens.oauth(tenant="example")
        tokens.extra = {"refresh_token": "rotated"}
        assert (await polling.poll(mailbox.entry(secret_env=None, oauth=oauth))).error_code == "login"
        tokens.extra["access_token"] = dovecot.access_token(mailbox.user)
        await polling.poll()
        assert ((await polling.poll()).condition, await polling.stored()) == ("ok", [mail])

        of_smtp = AccessTokens(OAuth(**oauth), polling.runtime.credentials)
        await of_smtp.current()
        await of_smtp.close()
        assert [(form["scope"].rpartition("/")[2], form["refresh_token"]) for form in tokens.forms] == [
            ("IMAP.AccessAsUser.All offline_access", tokens.key),
            ("IMAP.AccessAsUser.All offline_access", "rotated"),
            ("SMTP.Send offline_access", "rotated"),
        ]

        environ["EMAIL_REVOKED"] = "r3voked"
        state = await polling.poll(
            mailbox.entry(secret_env=None, oauth=tokens.oauth(refresh_token_env="EMAIL_REVOKED"))
        )
        assert (state.error_code, "invalid_grant" in state.error, "r3voked" in state.error) == ("oauth", True, False)


async def test_no_password_goes_to_a_server_that_does_not_start_tls(polling, mailbox, environ):
    environ["EMAIL_ASCII"] = "s3cret"
    offering = {b"CAPABILITY": b"* CAPABILITY IMAP4rev1 STARTTLS\r\nTAG OK done\r\n"}
    for answers, greeting in [
        ({}, GREETING),
        (offering | {b"STARTTLS": b"TAG NO not now\r\n"}, GREETING),
        (offering, b"* PREAUTH come in\r\n"),
    ]:
        async with scripted_server(answers, greeting) as (settings, heard):
            state = await polling.poll(mailbox.entry(**settings | {"security": "starttls"}))
        assert state.error_code == "not_offered"
        assert {line.split()[1] for line in heard} <= {b"CAPABILITY", b"STARTTLS"}


async def test_odd_answers_lose_no_mail_and_are_not_repeated_in_the_state(polling, mailbox, environ, monkeypatch):
    monkeypatch.setattr(folder, "MAX_MAIL_BYTES", 20)
    environ["EMAIL_ASCII"] = "s3cret"

    def body(uid, content):
        return b"* %d FETCH (UID %d BODY[]<0> %b)\r\nTAG OK done\r\n" % (uid, uid, content)

    second = {b"FETCH 2 (BODY": body(2, b"{6}\r\nA: b\r\n")}
    understated = {b"BODY.PEEK[]": body(1, b'"%b"' % (b"x" * 21)), b"HEADER": body(1, b'"Subject: large"')}
    for number, (answers, code, new) in enumerate(
        [
            ({b"LOGIN": b"TAG NO %b may not use s3cret\r\n" % mailbox.user.encode()}, "login", []),
            (second | {b"FETCH 1": b'TAG NO cannot convert "s3cret subject"\r\n'}, "fetch", [b"A: b\r\n"]),
            (second | {b"FETCH 1 (BODY": body(1, b"NIL")}, "fetch", [b"A: b\r\n"]),
            ({b"FETCH 1 (BODY": body(1, b"{999999999999}\r\n")}, "protocol", []),
            ({b"FETCH 1": b"* 1 FETCH (s3cret)\r\nTAG OK done\r\n"}, "protocol", []),
            ({b"EXAMINE": b"s3cret nonsense\r\n"}, "no_connection", []),
            (second | understated, None, [b"Subject: large", b"A: b\r\n"]),
        ]
    ):
        before = len(await polling.stored())
        async with scripted_server(answers) as (settings, _):
            await polling.poll(mailbox.entry(name=f"n{number}", folder=f"f{number}", **settings))
        (state,) = (await polling.states()).values()
        assert (state.error_code, (await polling.stored())[before:]) == (code, new)
        assert "s3cret" not in str(state) and mailbox.user not in str(state)


async def test_a_silent_server_holds_up_neither_other_mailboxes_nor_the_stop(
    polling, mailbox, harness, environ, monkeypatch
):
    environ["EMAIL_ASCII"] = "s3cret"
    mailbox.add(letter())
    async with scripted_server({b"EXAMINE": b""}) as (settings, heard), scripted_server(greeting=b"") as (mute, _):
        silent = [mailbox.entry(name="a", folder="a", **settings), mailbox.entry(name="b", folder="b", **mute)]
        await harness.configure(inbound=[*silent, mailbox.entry()])
        await polling.start()
        await until(polling.stored)
        await until(lambda: any(b"EXAMINE" in line for line in heard))
        await polling.poller.close()
        await until(lambda: all(thread.name != "imap" for thread in threading.enumerate()), timeout=10)
        assert await harness.count("imap_poll WHERE lease IS NULL AND error_code IS NULL") == 3

        monkeypatch.setattr(connection, "SILENCE_SECONDS", 0.05)
        monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.05)
        await polling.poll(*silent)
        assert [state.error_code for state in (await polling.states()).values()] == ["timeout", "timeout"]
