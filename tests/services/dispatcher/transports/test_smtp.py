"""SMTP conversations, with and without pipelining."""

import pytest

from postroom_core.delivery.outcome import Cause, Verdict
from postroom_core.mime.builder import build_mime
from postroom_core.mime.mail import File
from postroom_dispatcher.transports.smtp import SmtpTransport
from postroom_dispatcher.transports.smtp import transport as pool
from postroom_dispatcher.transports.smtp.transaction import Timeouts
from tests.support.mails import make_mail, raw_headers
from tests.support.smtp_sink import DROP, STALL
from tests.support.waiting import until

ACCEPTED, ACCOUNT, THROTTLED = Verdict.ACCEPTED, Verdict.ACCOUNT_FAULT, Verdict.THROTTLED
TRANSIENT, RECIPIENT, PERMANENT = Verdict.TRANSIENT, Verdict.BAD_RECIPIENT, Verdict.PERMANENT
THREE = ["a@example.com", "b@example.com", "c@example.com"]
# More than the kernel's buffers hold, so the final dot cannot leave while the server is not reading.
HUGE = File("scan.bin", "application/octet-stream", bytes(12_000_000))


@pytest.fixture(params=[["PIPELINING"], []], ids=["pipelined", "in_turn"])
async def sink(request, start_sink):
    return await start_sink(extensions=[*request.param, "8BITMIME", "SMTPUTF8", "SIZE 20000000"])


@pytest.fixture
def transport(sink, connect):
    return connect(sink)


def verdicts(outcome):
    return {address: own.verdict for address, own in outcome.recipients.items()}


async def test_the_server_gets_exactly_the_built_bytes(sink, transport):
    for text in (".", ".\n.\n..\n.x\n", "a\r\n.\r\nQUIT\r\n", "a\r.\rb", ".\n" * 100_000):
        mail = make_mail(text=text)
        assert (await transport.send(mail)).verdict is ACCEPTED
        assert sink.received[-1].data == build_mime(mail)
        assert sink.received[-1].options == [f"SIZE={len(build_mime(mail))}"]


async def test_each_recipient_gets_its_own_answer(sink, transport):
    sink.script("RCPT", None, "550 5.1.1 no such user", "451 4.3.0 later")
    outcome = await transport.send(make_mail(to=THREE))

    assert (outcome.verdict, verdicts(outcome)) == (ACCEPTED, {THREE[1]: RECIPIENT, THREE[2]: TRANSIENT})
    bounce = outcome.recipients[THREE[1]]
    assert (bounce.code, bounce.detail, bounce.hard_bounce) == ("550 5.1.1", "no such user", True)
    assert sink.received[0].recipients == THREE[:1]


@pytest.mark.parametrize(("second", "verdict"), [("450 4.2.0 greylisted", TRANSIENT), ("550 gone", RECIPIENT)])
async def test_when_nobody_is_accepted_the_connection_serves_on(sink, transport, second, verdict):
    sink.script("RCPT", "550 5.1.1 no such user", second)
    outcome = await transport.send(make_mail(to=THREE[:2]))

    assert (outcome.verdict, verdicts(outcome)) == (verdict, {THREE[0]: RECIPIENT, THREE[1]: verdict})
    assert (await transport.send(make_mail())).verdict is ACCEPTED
    assert (len(sink.received), sink.connections) == (1, 1)


async def test_a_server_that_asks_for_data_with_no_recipient_gets_none(sink, transport):
    sink.script("RCPT", "550 5.1.1 no such user")
    sink.always["DATA"] = "354 go ahead"
    assert (await transport.send(make_mail())).verdict is RECIPIENT
    assert (await transport.send(make_mail())).verdict is ACCEPTED
    assert [one.data for one in sink.received] == [build_mime(make_mail())]


REPLIES = [
    ("CONNECT", "421 4.3.2 shutting down", TRANSIENT),
    ("CONNECT", "554 5.7.1 go away", ACCOUNT),
    ("CONNECT", "421 4.7.0 Too many connections", THROTTLED),
    ("CONNECT", "hello?", TRANSIENT),
    ("EHLO", "502 5.5.1 say HELO", ACCEPTED),
    ("MAIL", "451 4.3.0 later", TRANSIENT),
    ("MAIL", "530 5.7.0 Authentication required", ACCOUNT),
    ("MAIL", "550-5.4.5 Daily user sending limit exceeded.\r\n550 5.4.5 Read more", ACCOUNT),
    ("MAIL", "552 5.3.4 too big", PERMANENT),
    ("MAIL", "not smtp", TRANSIENT),
    ("MAIL", "451-" + "x" * 300_000, TRANSIENT),
    ("RCPT", "421 4.4.2 closing", TRANSIENT),
    ("RCPT", "550 5.1.8 Access denied, bad outbound sender", ACCOUNT),
    ("RCPT", "550 5.1.0 <hello@example.com>: Sender address rejected: User unknown", ACCOUNT),
    ("RCPT", "550 5.1.1 <hello@example.com>: Sender address rejected: User unknown", ACCOUNT),
    ("RCPT", "450 4.7.1 Rate limit reached", THROTTLED),
    ("DATA", "451 4.3.0 later", TRANSIENT),
    ("DATA", "550 5.4.5 Daily sending quota exceeded", ACCOUNT),
    ("END", "452 4.3.1 disk full", TRANSIENT),
    ("END", "454 Throttling failure: Maximum sending rate exceeded.", THROTTLED),
    ("END", "454 Throttling failure: Daily message quota exceeded.", ACCOUNT),
    ("END", "432 4.3.2 Concurrent connections limit exceeded", THROTTLED),
    ("END", "554 5.2.0 STOREDRV.Submission.Exception:SubmissionQuotaExceededException", ACCOUNT),
    ("END", "554 5.2.2 mailbox full; STOREDRV.Submission.Exception:QuotaExceededException", ACCOUNT),
    ("END", "554 Message rejected: Email address is not verified.", ACCOUNT),
    ("END", "554 5.2.0 STOREDRV.Submission.Exception:OutboundSpamException", ACCOUNT),
    ("END", "554 Access denied: User `arn:aws:iam::1:user/a' is not authorized to perform `ses:SendRawEmail'", ACCOUNT),
    *(("END", f"550 {status} Sender throttled", ACCOUNT) for status in ("5.2.251", "5.2.252", "5.2.255")),
    *(("END", f"550 {status} Access denied", ACCOUNT) for status in ("5.7.606", "5.7.705", "5.7.708")),
    ("END", "451 4.7.1 Rate limit exceeded for this domain", TRANSIENT),
    ("END", "554 5.7.1 looks like spam", PERMANENT),
    ("END", "554 5.7.1 spam phrase: free credits", PERMANENT),
    ("MAIL", "451 Authentication failed: Maximum credits exceeded", ACCOUNT),
    ("DATA", "421 Domain example.com is not allowed to send: recipient limit exceeded", ACCOUNT),
    *((step, DROP, TRANSIENT) for step in ("CONNECT", "EHLO", "MAIL", "RCPT", "DATA")),
    ("END", DROP, Verdict.UNKNOWN),
    ("END", "not smtp", Verdict.UNKNOWN),
]


async def test_a_reply_about_the_whole_mail_has_its_outcome_and_the_next_mail_goes(sink, connect):
    for step, reply, verdict in REPLIES:
        transport = connect(sink)
        sink.script(step, reply)
        outcome = await transport.send(make_mail())
        assert (outcome.verdict, outcome.recipients) == (verdict, {}), (step, reply[:80])
        assert (await transport.send(make_mail())).verdict is ACCEPTED


async def test_only_what_comes_before_any_mail_is_conclusive(sink, connect):
    for step, reply, cause in [
        ("CONNECT", "421 4.3.2 shutting down", Cause.CONNECTION),
        ("CONNECT", DROP, Cause.CONNECTION),
        ("CONNECT", "554 5.7.1 go away", Cause.LOGIN),
        ("MAIL", "530 5.7.0 Authentication required", Cause.LOGIN),
        ("MAIL", "451 4.3.0 later", Cause.ACCOUNT),
        ("MAIL", "552 5.3.4 too big", Cause.DELIVERY),
        ("RCPT", "421 4.4.2 closing", Cause.UNCLEAR),
        ("RCPT", "530 5.7.0 Authentication required", Cause.ACCOUNT),
        ("RCPT", "554 5.7.1 Relay access denied", Cause.UNCLEAR),
        ("RCPT", "550 Your account has been frozen", Cause.UNCLEAR),
        ("RCPT", "550 No such user here", Cause.DELIVERY),
        ("RCPT", "450 4.7.1 Recipient address rejected: rate limit exceeded for this domain", Cause.DELIVERY),
        ("END", "451 4.7.1 Greylisted", Cause.DELIVERY),
        ("END", DROP, Cause.UNCLEAR),
    ]:
        sink.script(step, reply)
        assert (await connect(sink).send(make_mail())).likely_cause is cause, (step, reply)


async def test_only_a_dead_mailbox_is_a_hard_bounce(sink, transport):
    for reply, verdict, hard in [
        *((f"550 {status} no", RECIPIENT, True) for status in ("5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10")),
        ("550 5.2.1 this mailbox is disabled", RECIPIENT, True),
        ("550 5.2.1 no", RECIPIENT, False),
        ("550 No such user here", RECIPIENT, True),
        ("550 5.1.1 <hello@example.com> does not exist", PERMANENT, False),
        ("550 <throttled@example.com> unknown", RECIPIENT, False),
        ("550 host 5.1.1.9 says no", RECIPIENT, False),
        ("552 5.2.2 over its daily quota", RECIPIENT, False),
        ("550 5.7.1 blocked by policy", PERMANENT, False),
        ("450 4.2.1 this user is rate limited", TRANSIENT, False),
        ("450 5.1.1 try again", TRANSIENT, False),
    ]:
        sink.script("RCPT", reply)
        own = (await transport.send(make_mail())).recipients["pat@example.com"]
        assert (own.verdict, own.hard_bounce) == (verdict, hard), reply


async def test_a_server_that_closes_among_the_recipients_has_mailed_nobody(sink, transport):
    sink.script("RCPT", None, "421 4.4.2 closing")
    outcome = await transport.send(make_mail(to=THREE))
    assert (outcome.verdict, outcome.recipients, sink.received) == (TRANSIENT, {}, [])


async def test_recipients_beyond_the_servers_number_follow_at_once(sink, transport):
    sink.max_recipients = 1
    outcome = await transport.send(make_mail(to=THREE))
    assert (outcome.verdict, outcome.recipients) == (ACCEPTED, {})
    assert [one.recipients for one in sink.received] == [[address] for address in THREE]

    sink.script("END", None, "451 4.3.0 later")
    outcome = await transport.send(make_mail(to=THREE))
    assert (outcome.verdict, verdicts(outcome)) == (ACCEPTED, dict.fromkeys(THREE[1:], TRANSIENT))


@pytest.mark.parametrize("farewell", [None, DROP, "421 4.4.2 idle for too long", "550 5.7.0 session expired"])
async def test_a_stale_connection_is_replaced_within_the_attempt(sink, transport, farewell):
    await transport.send(make_mail())
    if farewell:
        sink.script("MAIL", farewell)
    else:
        await sink.drop_connections()
    assert (await transport.send(make_mail())).verdict is ACCEPTED
    assert (len(sink.received), sink.connections) == (2, 2)


async def test_connections_retire_by_count_and_by_age(sink, connect, monkeypatch):
    transport = connect(sink, max_mails_per_connection=2)
    for _ in range(3):
        await transport.send(make_mail())
    assert sink.connections == 2
    monkeypatch.setattr(pool, "MAX_IDLE_SECONDS", 0)
    await transport.send(make_mail())
    await transport.close()
    await until(lambda: sink.commands.count("QUIT") == sink.connections == 3)


@pytest.mark.parametrize(
    ("step", "timeout", "verdict"),
    [("CONNECT", "connect", TRANSIENT), ("RCPT", "command", TRANSIENT), ("END", "final_reply", Verdict.UNKNOWN)],
)
async def test_silence_is_unknown_only_after_the_final_dot(sink, connect, monkeypatch, step, timeout, verdict):
    monkeypatch.setattr(SmtpTransport, "timeouts", Timeouts(**{timeout: 0.05}))
    sink.script(step, STALL)
    outcome = await connect(sink).send(make_mail())
    assert (outcome.verdict, outcome.code) == (verdict, "timeout")


@pytest.mark.parametrize(("reply", "verdict"), [(DROP, TRANSIENT), ("552 5.3.4 too big", PERMANENT)])
async def test_a_mail_that_breaks_off_midway_is_known_not_to_be_sent(start_sink, connect, reply, verdict):
    sink = await start_sink()
    sink.script("BODY", reply)
    assert (await connect(sink).send(make_mail(files=(HUGE,)))).verdict is verdict
    assert not sink.received


async def test_a_mail_above_the_advertised_size_is_not_offered(start_sink, connect):
    sink = await start_sink(extensions=["SIZE 2000"])
    outcome = await connect(sink).send(make_mail(text="x" * 2000))
    assert (outcome.verdict, outcome.code) == (PERMANENT, "too_large")
    assert [command[:4] for command in sink.commands] == ["EHLO"]


async def test_international_and_quoted_addresses_go_as_they_are(sink, transport):
    to = ["zoë@example.com", '"pat lee"@example.com']
    assert (await transport.send(make_mail(to=to))).verdict is ACCEPTED
    (got,) = sink.received
    assert got.recipients == to and "SMTPUTF8" in got.options
    assert raw_headers(got.data)["To"] == ",\r\n ".join(to)
