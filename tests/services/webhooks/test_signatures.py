import asyncio
import json
from dataclasses import replace

import pytest

from postroom_core.email.provider import Provider
from postroom_core.inbound import verifier
from postroom_core.inbound.webhook_inbox import read_payload
from postroom_core.runtime.credentials import Credentials
from postroom_webhooks.verifiers import mailgun
from tests.support.hooks import VENDORS, About, Mailgun, Post, Ses, b64

HOUR = 3600


@pytest.mark.parametrize("kind", VENDORS)
async def test_a_post_is_stored_once_and_only_if_it_is_provably_the_providers(feedback, kind):
    vendor = feedback.vendors[kind]
    stranger = Ses("stranger") if kind == "ses" else VENDORS[kind]()

    async def status(post):
        return (await feedback.post(kind, post)).status_code

    post = vendor.post("hard")
    assert await status(post) == 200
    (entry,) = await feedback.entries()
    assert (entry.status, entry.kind, entry.provider) == ("PENDING", kind, kind)
    async with feedback.runtime.database.autocommit() as connection:
        assert await read_payload(connection, feedback.runtime.keyring, int(entry.id)) == post.body
    assert (
        b"pat@example.com" not in (await feedback.harness.sql("SELECT sealed_payload FROM email_webhook_inbox"))[0][0]
    )

    assert await asyncio.gather(*(status(post) for _ in range(5))) == [200] * 5

    assert await status(stranger.post("hard")) == 401
    if vendor.max_age_seconds:
        assert await status(post.replacing(b"pat@example.com", b"kim@example.com")) == 401
        assert await status(vendor.post("hard", age=vendor.max_age_seconds + 30)) == 401
        assert await status(vendor.post("hard", age=-HOUR)) == 401
    for name in set(post.headers) - {"Content-Type"}:
        for value in (b"", b"x", b"v1,\xff\xfe", b"Basic \xff", b"9" * 400):
            assert await status(replace(post, headers=post.headers | {name: value})) == 401
    for body in (b"", b"{}", b"[]", b"null", b"\xff\x00", b"[" * 100_000, b'{"signature": {"token": 1}}'):
        assert await status(Post(body)) == 401
    assert await feedback.harness.count("email_webhook_inbox") == await feedback.harness.count("delivery") == 1

    if vendor.max_age_seconds:
        assert await status(vendor.post("delivered", age=vendor.max_age_seconds - 30)) == 200
        assert len(await feedback.entries()) == 2


async def test_two_secrets_hold_during_a_rotation_and_none_asks_for_a_repeat(feedback):
    for kind in set(VENDORS) - {"ses"}:
        old, new = feedback.vendors[kind], VENDORS[kind]()
        for secrets, expected in [
            (f"{new.secret}, {old.secret}\n", [200, 200]),
            (new.secret, [401, 200]),
            ("", [503, 503]),
            (" , ", [503, 503]),
        ]:
            feedback.environ[old.variable] = secrets
            replies = [await feedback.post(kind, vendor.post("hard")) for vendor in (old, new)]
            assert [reply.status_code for reply in replies] == expected, (kind, secrets)
        assert replies[0].headers["retry-after"]


async def test_a_provider_that_names_no_secret_or_a_malformed_one_asks_for_a_repeat(feedback):
    for kind in ("sendgrid", "resend"):
        feedback.environ[feedback.vendors[kind].variable] = "not a key"
        assert (await feedback.post(kind, feedback.vendors[kind].post("hard"))).status_code == 503
    unset = [
        one.provider(name=f"{one.kind}2", webhook_secret_env=None, sns_topic_arn=None)
        for one in feedback.vendors.values()
    ]
    await feedback.configure(*unset)
    for kind, vendor in feedback.vendors.items():
        assert (await feedback.post(kind, vendor.post("hard"), f"{kind}2")).status_code == 503
    assert await feedback.entries() == []


async def test_repeats_that_are_signed_anew_are_stored_once(feedback):
    sendgrid, resend = feedback.vendors["sendgrid"], feedback.vendors["resend"]
    for age in (60, 0):
        assert (await feedback.post("sendgrid", sendgrid.post("hard", age=age))).status_code == 200
        assert (await feedback.post("resend", resend.post("hard", age=age, id="msg_1"))).status_code == 200
    assert len(await feedback.entries()) == 2


async def test_a_mailgun_token_is_good_for_one_event_also_when_two_come_at_once(feedback):
    vendor = feedback.vendors["mailgun"]
    posts = [vendor.post("hard", About(address=f"p{n}@example.com"), token="t" * 50) for n in range(6)]
    replies = await asyncio.gather(*(feedback.post("mailgun", post) for post in posts))
    assert sorted(reply.status_code for reply in replies) == [200] + [401] * 5


async def test_a_signed_mailgun_post_needs_an_object_as_its_event(feedback):
    vendor = feedback.vendors["mailgun"]
    posts = [vendor.sign(event) for event in (None, [], "bounced")]
    posts += [vendor.sign({}).replacing(b"event-data", b"other"), Post(b"[%s]" % vendor.sign({}).body)]
    posts += [Post(vendor.sign({}).body[:-1])]
    assert [(await feedback.post("mailgun", post)).status_code for post in posts] == [401] * len(posts)


async def test_postmark_takes_a_bare_password_and_says_how_to_log_in(feedback):
    vendor = feedback.vendors["postmark"]
    feedback.environ[vendor.variable] = "open-sesame"
    for login, status in [(b"anyone:open-sesame", 200), (b"open-sesame:", 401), (b":", 401)]:
        reply = await feedback.post("postmark", Post(b"{}", {"Authorization": f"basic {b64(login)}"}))
        assert reply.status_code == status
    assert reply.headers["www-authenticate"].startswith("Basic realm=")


@pytest.mark.parametrize("timestamp", ["1700000000", 1700000000])
@pytest.mark.parametrize("field", ["signature", "parent-signature"])
async def test_mailguns_signature_against_a_known_value(monkeypatch, timestamp, field):
    monkeypatch.setattr(verifier.time, "time", lambda: 1700000100)
    claim = {"timestamp": timestamp, "token": "a" * 50, "signature": "00"}
    claim[field] = "dc30fc610f30aa6f91763225c85fd2df75b2b52af899e0622c370c3580d0c494"
    body = json.dumps({"signature": claim, "event-data": {"subject": "cut in the middle of \ud83d"}}).encode()
    credentials = Credentials({"EMAIL_MAILGUN_HOOK": "example-signing-key"}, ["EMAIL_*"])
    verified = await mailgun.MailgunVerifier(None).verify(
        verifier.WebhookPost(Provider(**Mailgun().provider()), credentials, {}, body)
    )
    assert verified.post_id == b"a" * 50
