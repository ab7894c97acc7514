"""A mail that takes one SMTP transaction for each recipient."""

from base64 import b64encode

import dkim
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from postroom_core.delivery.outcome import UNFINISHED, Verdict
from postroom_core.mime.mail import RecipientCopy
from postroom_dispatcher.transports.smtp import SmtpTransport
from postroom_dispatcher.transports.smtp.transaction import Timeouts
from tests.support.mails import make_mail
from tests.support.postfix import postfix
from tests.support.smtp_sink import STALL, SmtpSink

FIVE = [f"{name}@example.com" for name in "abcde"]
A, B, C, D, E = FIVE


def in_copies(to=FIVE):
    return make_mail(to=to, copies={one: RecipientCopy(one[0], f"bounce+{one[0]}@in.example.com") for one in to})


def codes(outcome):
    return {address: own.code for address, own in outcome.recipients.items()}


@pytest.mark.parametrize(
    ("step", "reply", "refusals"),
    [
        ("MAIL", "553 5.7.1 not your address", 1),
        ("RCPT", "553 5.7.1 <{}>: Sender address rejected: not owned by user", 1),
        ("END", "554 5.2.252 SendAsDenied; hello@example.com not allowed to send as {}", 1),
        ("RCPT", "450 4.1.8 <{}>: Sender address rejected: Domain not found", 2),
    ],
)
async def test_a_refused_bounce_address_does_not_lose_the_mail(start_sink, connect, step, reply, refusals):
    sink, refused = await start_sink(), set()

    def rule(at, sender, _):
        if at == step and sender.startswith("bounce+"):
            refused.add(sender)
            return reply.format(sender)
        return None

    sink.rule = rule
    outcome = await connect(sink).send(in_copies([A, B]))
    assert (outcome.verdict, outcome.code, outcome.recipients) == (Verdict.ACCEPTED, "bounce_address_refused", {})
    sent = [(one.sender, one.recipients, one.message["X-Postroom-Bounce"]) for one in sink.received]
    assert sent == [("hello@example.com", [A], "a"), ("hello@example.com", [B], "b")]
    assert len(refused) == refusals


async def test_every_copy_has_a_valid_dkim_signature(start_sink, connect):
    key, sink = rsa.generate_private_key(65537, 2048), await start_sink()
    record = b"v=DKIM1; p=" + b64encode(key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    environ = {"EMAIL_DKIM": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()}
    await connect(sink, environ, dkim={"selector": "mail", "private_key_env": "EMAIL_DKIM"}).send(in_copies([A, B]))
    assert [dkim.verify(one.data, dnsfunc=lambda *_, **__: record) for one in sink.received] == [True, True]


async def test_a_failing_provider_ends_the_attempt_and_one_recipient_does_not(start_sink, connect):
    sink = await start_sink()
    transport = connect(sink)
    sink.script(A, "451 4.7.0 rate limit")
    outcome = await transport.send(in_copies())
    assert (outcome.verdict, codes(outcome), len(sink.received)) == (Verdict.ACCEPTED, {A: "451 4.7.0"}, 4)

    sink.always["RCPT"] = "451 4.7.0 rate limit"
    outcome = await transport.send(in_copies())
    assert (outcome.verdict, list(codes(outcome).values())) == (
        Verdict.THROTTLED,
        ["451 4.7.0"] * 3 + ["not_tried"] * 2,
    )

    sink.always = {"CONNECT": "421 4.3.2 shutting down"}
    sink.script("MAIL", None, None, "421 4.3.2 shutting down")
    outcome = await transport.send(in_copies())
    assert (outcome.verdict, codes(outcome)) == (Verdict.ACCEPTED, {C: "421 4.3.2", D: "not_tried", E: "not_tried"})


async def test_an_attempt_that_runs_out_of_time_still_says_who_got_the_mail(start_sink, connect, monkeypatch):
    sink = await start_sink()
    monkeypatch.setattr(SmtpTransport, "timeouts", Timeouts(all_copies=1, last_copy_starts=0.9))
    sink.script("END", None, STALL)
    outcome = await connect(sink).send(in_copies([A, B, C]))
    verdicts = {address: own.verdict for address, own in outcome.recipients.items()}
    assert (outcome.verdict, verdicts) == (Verdict.ACCEPTED, {B: Verdict.UNKNOWN, C: Verdict.TRANSIENT})


async def test_a_slow_mail_pauses_unless_that_would_starve_the_others(start_sink, connect, monkeypatch):
    sink = await start_sink()
    monkeypatch.setattr(SmtpTransport, "timeouts", Timeouts(pause_after=0))
    transport = connect(sink)
    assert codes(await transport.send(in_copies([A, B]))) == {B: UNFINISHED}
    sink.script(A, "450 4.2.0 greylisted")
    assert codes(await transport.send(in_copies())) == {A: "450 4.2.0"}


async def test_postfix_takes_the_copies_whether_or_not_it_knows_the_bounce_address(connect):
    to = ["a@example.org", "b@example.org"]
    async with postfix() as port:
        for domain, code in (("in.example.net", "250"), ("example.com", "bounce_address_refused")):
            mail = make_mail(to=to, copies={one: RecipientCopy("a", f"bounce+a@{domain}") for one in to})
            outcome = await connect(SmtpSink(port=port)).send(mail)
            assert (outcome.verdict, outcome.code, outcome.recipients) == (Verdict.ACCEPTED, code, {})
