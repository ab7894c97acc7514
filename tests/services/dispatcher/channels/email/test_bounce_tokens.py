"""The tokens that sent mail carries, so that its bounces can be recognised."""

import pytest

from postroom_core.config.sections import ConfigurationError
from postroom_core.email.tokens import Purpose, TokenReader
from postroom_core.suppressions.lasting_keys import token_keys
from tests.support.harness import mail
from tests.support.smtp_sink import DROP

FIVE = [f"{name}@example.com" for name in "abcde"]
MAILBOX = {"name": "own", "kind": "imap", "host": "127.0.0.1", "username_env": "EMAIL_U", "secret_env": "EMAIL_P"}


@pytest.fixture
def tokens(runtime):
    return TokenReader(token_keys(runtime.keyring))


def header_token(tokens, received):
    (value,) = received.message.get_all("X-Postroom-Bounce")
    return tokens.read(Purpose.BOUNCE, value)


async def test_without_a_setting_a_mail_takes_one_transaction_and_gets_the_header(start_sending, harness, sink, tokens):
    sink.extensions = ["DSN"]
    await start_sending()
    for to, position in ((FIVE, None), (FIVE[:1], 0)):
        message = await harness.reach(await harness.submit(mail(to=to)), "SENT")
        received = sink.received.pop()
        assert (received.sender, received.recipients, received.options) == ("hello@example.com", to, [])
        token = header_token(tokens, received)
        assert (token.message_id, token.position) == (int(message.id), position)
        assert token.belongs_to(message.rfc_message_id)
    forged = await harness.submit(mail(headers={"x-postroom-bounce": "a" * 32}))
    assert [reason.code for reason in forged.reasons] == ["reserved_header"]


async def test_each_recipient_gets_a_copy_with_a_token_of_their_own(start_sending, harness, sink, tokens):
    sink.extensions = ["PIPELINING", "DSN"]
    await harness.configure(providers=[sink.provider(bounce_domain="in.example.com")])
    await start_sending()
    await harness.reach(await harness.submit(mail(to=FIVE[0], cc=FIVE[1], bcc="hidden@example.com")), "SENT")
    assert [one.recipients for one in sink.received] == [[FIVE[0]], [FIVE[1]], ["hidden@example.com"]]
    for position, one in enumerate(sink.received):
        assert one.sender == f"bounce+{one.message['X-Postroom-Bounce']}@in.example.com"
        assert tokens.read_address(one.sender).position == position
        assert one.options == ["RET=HDRS"]
        assert b"hidden@" not in one.data
    assert sink.connections == 1

    await harness.configure(providers=[sink.provider(bounce_mailbox="own")], inbound=[MAILBOX])
    await harness.reach(await harness.submit(mail(to=FIVE[:2])), "SENT")
    copies = [(one.sender, header_token(tokens, one).position) for one in sink.received[3:]]
    assert copies == [("hello@example.com", 0), ("hello@example.com", 1)]


async def test_only_the_copy_whose_answer_was_lost_is_repeated(start_sending, harness, sink):
    await harness.configure(providers=[sink.provider(bounce_domain="in.example.com")])
    await start_sending()
    a, b, c, d, e = FIVE
    for step, replies, expected, outcomes in [
        ("END", [None, None, DROP], [a, b, c, d, e, c], ["unknown", "accepted"]),
        ("DATA", [None, None, DROP], [a, b, d, e, c], ["transient", "accepted"]),
        ("MAIL", [None, None, DROP], [a, b, c, d, e], ["accepted"]),
        (d, ["550 5.1.1 no such user"], [a, b, c, e], ["accepted"]),
    ]:
        sink.received.clear()
        sink.script(step, *replies)
        message = await harness.reach(await harness.submit(mail(to=FIVE)), "SENT")
        assert [address for one in sink.received for address in one.recipients] == expected
        assert [attempt.outcome for attempt in message.attempts] == outcomes
    assert await harness.sql("SELECT address_key FROM suppression") == [(d,)]


async def test_a_redirected_copy_gets_no_token(start_sending, harness, sink, tokens):
    await start_sending(POSTROOM_REDIRECT_TO="qa@example.com", POSTROOM_ALLOWED_RECIPIENTS=FIVE[1])
    await harness.reach(await harness.submit(mail(to=FIVE[0])), "SENT")
    await harness.configure(providers=[sink.provider(bounce_domain="in.example.com")])
    await harness.reach(await harness.submit(mail(to=FIVE[:2])), "SENT")
    *redirected, allowed = sink.received
    assert [(one.sender, one.message["X-Postroom-Bounce"]) for one in redirected] == [("hello@example.com", None)] * 2
    assert (allowed.recipients, tokens.read_address(allowed.sender).position) == ([FIVE[1]], 1)


async def test_a_bounce_setting_that_cannot_work_is_refused_with_advice(harness, sink):
    usual = {"name": "relay", "default": True, "from_address": "hello@example.com", "secret_env": "EMAIL_KEY"}
    for provider, advice in [
        (usual | {"kind": "postmark", "bounce_domain": "in.example.com"}, "remove bounce_domain and set up its webh"),
        (usual | {"kind": "gmail_smtp", "bounce_domain": "in.example.com"}, "as bounce_mailbox instead"),
        (sink.provider(bounce_mailbox="owm"), "bounce_mailbox owm is not the name of an entry of `inbound`; .*: own"),
    ]:
        with pytest.raises(ConfigurationError, match=advice):
            await harness.configure(providers=[provider], inbound=[MAILBOX])
    await harness.configure(providers=[sink.provider(kind="log", bounce_domain="in.example.com")])


async def test_each_copy_counts_towards_the_rate_limits_and_waiting_costs_no_attempt(start_sending, harness, sink):
    await harness.configure(providers=[sink.provider(bounce_domain="in.example.com", max_per_second=3, max_per_day=99)])
    await start_sending(POSTROOM_MAX_ATTEMPTS="1")
    message = await harness.reach(await harness.submit(mail(to=FIVE)), "SENT")
    assert [one.recipients for one in sink.received] == [[address] for address in FIVE]
    first, second = message.attempts
    assert (first.code, second.outcome) == ("unfinished", "accepted")
    assert (second.started_at - first.started_at).total_seconds() >= 1
    assert await harness.sql("SELECT sum(used) FROM destination_usage WHERE window_seconds = 86400") == [(5,)]
