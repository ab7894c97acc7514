import asyncio
import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import get_args

import pytest
import yaml
from prometheus_client import REGISTRY
from pydantic import ValidationError
from structlog.testing import capture_logs

from postroom_core.inbound.arrivals import Checks, Envelope
from postroom_core.inbound.sources.section import load_sources
from postroom_core.inbound.sources.vendors import AnyVendorSource
from postroom_webhooks.inbound import hooks as hooks_module
from postroom_webhooks.inbound import resend, ses, vendor
from tests.support.harness import mail
from tests.support.hooks import SNS, Post
from tests.support.inbound_hooks import ROUTES
from tests.support.mail_posts import AWKWARD_MAIL, POSTERS, SENDER, SesPoster, url_encoded, with_login
from tests.support.received import letter, process_inbox, token_address


def reasons(logs):
    return " ".join(str(entry.get("reason")) for entry in logs)


def answers(kind, status):
    return REGISTRY.get_sample_value("postroom_webhooks_total", {"kind": f"inbound_{kind}", "status": str(status)})


async def test_every_vendors_mail_arrives_unchanged_and_once(inbound_hooks):
    hooks = inbound_hooks
    await hooks.configure(**{kind: {"authserv_id": "mx.example.net"} for kind in POSTERS})
    # The second mail is large enough to be read in a worker process.
    for raw in (AWKWARD_MAIL, AWKWARD_MAIL + bytes(range(256)) * 1100):
        for kind, poster in hooks.posters.items():
            post, before = poster.mail(raw), answers(kind, 200)
            assert await asyncio.gather(hooks.post(kind, post), hooks.post(kind, post, "/")) == [200, 200], kind
            ((envelope, stored),) = await hooks.stored()
            assert stored == raw, kind
            sender = None if kind == "resend" else SENDER
            expected = Envelope(recipient="support@example.com", sender=sender, authserv_id="mx.example.net")
            assert replace(envelope, checks=Checks()) == expected
            assert answers(kind, 200) == before + 2
        assert await hooks.post("mailgun", hooks.posters["mailgun"].mail(raw, encode=url_encoded), "/mime") == 200
        assert [one.raw for one in await hooks.stored()] == [raw]


async def test_a_retry_in_a_new_wrapping_is_stored_once_and_then_routed(inbound_hooks):
    hooks, raw = inbound_hooks, letter()
    retries = {
        "ses": [{"id": "m1"}, {"id": "m1", "age": 3600}],
        "postmark": [{"MessageID": "m1"}, {"MessageID": "m1", "Tag": "other"}],
        "sendgrid": [{"boundary": "one"}, {"boundary": "two", "age": 71 * 3600}],
        "mailgun": [{"token": "m1"}, {"token": "m1", "encode": url_encoded, "age": 8 * 3600}],
        "resend": [{"id": "m1"}, {"id": "m1"}],
    }
    for kind, posts in retries.items():
        assert [await hooks.post(kind, hooks.posters[kind].mail(raw, **one)) for one in posts] == [200, 200], kind
    await process_inbox(hooks.harness)
    rows = await hooks.harness.sql("SELECT source, status, route FROM inbound_message ORDER BY id")
    assert rows == [(kind, "ROUTED", "support") for kind in retries]


async def test_forged_and_stale_posts_are_refused(inbound_hooks):
    hooks, raw = inbound_hooks, letter()
    for kind, poster in hooks.posters.items():
        stranger = SesPoster("stranger") if kind == "ses" else POSTERS[kind]()
        posts = [stranger.mail(raw), Post(b""), Post(b"{}")]
        if poster.max_age_seconds:
            posts += [poster.mail(raw, age=poster.max_age_seconds + 60), poster.mail(raw, age=-600)]
        if kind in ("ses", "sendgrid", "resend"):
            posts.append(poster.mail(raw).replacing(b"support@", b"billing@"))
        assert {await hooks.post(kind, post) for post in posts} == {401}, kind
    amazon = hooks.posters["ses"]
    other_topic = amazon.sign(amazon.notice(raw), TopicArn="arn:aws:sns:eu-west-1:999999999999:mail-events")
    assert await hooks.post("ses", other_topic) == 401
    for path in ("postmark/other", "postmark/mailgun", "imap/postmark", "postmark/%00"):
        assert (await hooks.http.post(f"/hooks/inbound/{path}")).status_code == 404
    assert (await hooks.stored(), hooks.posters["resend"].asked) == ([], [])


async def test_an_unset_secret_lets_nothing_in_and_asks_for_a_retry(inbound_hooks):
    hooks = inbound_hooks
    for kind in ("postmark", "sendgrid", "mailgun", "resend"):
        poster = hooks.posters[kind]
        hooks.environ[poster.variable] = " , "
        assert await hooks.post(kind, poster.mail(letter())) == 503
        hooks.environ[poster.variable] = f"{POSTERS[kind]().secret},{poster.secret}"
        await hooks.deliver(kind, letter())


async def test_a_mailgun_token_is_good_for_one_mail_and_its_recipients(inbound_hooks):
    hooks, raw = inbound_hooks, letter()
    await hooks.configure([{"name": name, "to": f"{name}@example.com"} for name in ("support", "billing")])
    await hooks.deliver("mailgun", raw, token="t")
    for other, to in [
        (letter(), ["support"]),
        (letter(), ["billing"]),
        (raw, ["billing"]),
        (raw, ["support", "billing"]),
    ]:
        post = hooks.posters["mailgun"].mail(other, [f"{name}@example.com" for name in to], token="t")
        assert await hooks.post("mailgun", post) == 401
    assert await hooks.stored() == []


async def test_a_password_is_needed_beside_the_signature_or_in_its_place(inbound_hooks):
    hooks, password = inbound_hooks, {"basic_auth_env": "EMAIL_LOGIN"}
    hooks.environ["EMAIL_LOGIN"] = "vendor:secret"
    await hooks.configure(sendgrid=password, mailgun=password)
    for kind in ("sendgrid", "mailgun"):
        signed, forged = hooks.posters[kind].mail(letter()), POSTERS[kind]().mail(letter())
        posts = [
            signed,
            with_login(signed, "vendor:wrong"),
            *(with_login(one, "vendor:secret") for one in (forged, signed)),
        ]
        assert [await hooks.post(kind, post) for post in posts] == [401, 401, 401, 200]
    await hooks.configure(sendgrid=password | {"webhook_secret_env": None})
    unsigned = POSTERS["sendgrid"]().mail(letter())
    assert [await hooks.post("sendgrid", one) for one in (unsigned, with_login(unsigned, "vendor:secret"))] == [
        401,
        200,
    ]
    assert len(await hooks.stored()) == 3


async def test_each_recipient_gets_one_copy_and_unknown_mail_is_kept(inbound_hooks, monkeypatch):
    hooks = inbound_hooks
    reply = token_address(hooks.harness.runtime, "reply", await hooks.harness.submit(mail()))
    desks = [f"desk{number}@example.com" for number in range(12)]
    routes = [{"name": address.partition("@")[0], "to": address} for address in desks]
    await hooks.configure([*routes, *ROUTES, {"name": "claims", "to": "claim-*@example.com"}])
    for listed, chosen in [
        (
            ["x@example.org", "<help@example.com>", "SUPPORT@example.com", reply, reply.upper()],
            ["help@example.com", reply],
        ),
        (["x@example.org", "y@example.org"], ["x@example.org"]),
        (desks, desks),
        (
            ["claim-1@example.com", "claim-2@example.com", "CLAIM-1@example.com"],
            ["claim-1@example.com", "claim-2@example.com"],
        ),
        ([], [None]),
    ]:
        for kind in ("ses", "sendgrid", "mailgun", "resend"):
            assert await hooks.post(kind, hooks.posters[kind].mail(letter(), listed)) == 200
            assert [one.envelope.recipient for one in await hooks.stored()] == chosen, kind
    post = hooks.posters["resend"].mail(letter(), ["x@example.org"], copied={"cc": desks[:1], "bcc": desks[1:2]})
    assert await hooks.post("resend", post) == 200
    assert [one.envelope.recipient for one in await hooks.stored()] == desks[:2]
    monkeypatch.setattr(hooks_module, "MAX_COPIED_BYTES", 3 * len(AWKWARD_MAIL))
    with capture_logs() as logs:
        assert await hooks.post("ses", hooks.posters["ses"].mail(AWKWARD_MAIL, desks)) == 200
    assert (len(await hooks.stored()), [entry["count"] for entry in logs]) == (3, [9])


async def test_a_retry_after_a_route_was_added_gives_nobody_a_second_copy(inbound_hooks):
    hooks, to = inbound_hooks, ["billing@example.com", "support@example.com"]
    posts = {kind: hooks.posters[kind].mail(letter(), to) for kind in ("ses", "sendgrid", "mailgun", "resend")}
    for routes in (ROUTES, [*ROUTES, {"name": "billing", "to": to[0]}]):
        await hooks.configure(routes)
        assert {await hooks.post(kind, post) for kind, post in posts.items()} == {200}
    assert [one.envelope.recipient for one in await hooks.stored()].count(to[1]) == len(posts)


async def test_the_vendors_verdicts_and_a_null_sender_are_passed_on(inbound_hooks):
    mailgun_headers = json.dumps([["X-Mailgun-Spf", "SoftFail"], ["X-Mailgun-Sflag", "Yes"], ["X-Mailgun-Spf", "Pass"]])
    for kind, changes, checks in [
        ("ses", {"spf": "FAIL", "dkim": "PASS", "dmarc": "GRAY"}, Checks(spf="fail", dkim="pass", dmarc="none")),
        ("ses", {"spam": "PASS", "virus": "FAIL", "dmarc": "DISABLED"}, Checks(spam=True)),
        ("ses", {"spam": "FAIL", "dmarc": "FAIL"}, Checks(dmarc="fail", spam=True)),
        ("ses", {"spam": "GRAY", "virus": "PROCESSING_FAILED"}, Checks()),
        ("postmark", {"Headers": [{"Name": "X-Spam-Status", "Value": "Yes"}]}, Checks(spam=True)),
        ("postmark", {"Headers": [{"Name": "X-Spam-Status", "Value": "No"}]}, Checks()),
        ("sendgrid", {"spam_score": "4.9", "dkim": "{@a.com : fail, @b.com : pass}"}, Checks(spf="pass", dkim="pass")),
        ("sendgrid", {"spam_score": "5.0", "dkim": "{@a.com : fail}", "SPF": "?"}, Checks(dkim="fail", spam=True)),
        ("mailgun", {"message-headers": mailgun_headers}, Checks(spf="softfail", spam=True)),
        ("mailgun", {"X-Mailgun-Dkim-Check-Result": "Fail", "X-Mailgun-Sflag": "No"}, Checks(dkim="fail")),
    ]:
        assert (await inbound_hooks.deliver(kind, letter(), **changes)).envelope.checks == checks, (kind, changes)
    path, other = {"Name": "Return-Path", "Value": "<>"}, {"Name": "Received", "Value": "by mx"}
    for headers, sender in [([path, other], ""), ([other, path], None)]:
        assert (await inbound_hooks.deliver("postmark", letter(), Headers=headers)).envelope.sender == sender


async def test_posts_that_hold_no_mail(inbound_hooks, feedback):
    hooks, amazon = inbound_hooks, inbound_hooks.posters["ses"]
    url = f"{SNS}/?Action=ConfirmSubscription&Token=t"
    feedback.sns.replies[url] = (200, b"")
    assert (
        await hooks.post("ses", amazon.sign("Confirm", Type="SubscriptionConfirmation", SubscribeURL=url, Token="t"))
        == 200
    )
    assert url in feedback.sns.asked
    # A topic or an endpoint may carry events as well, which the provider's own hook takes.
    for post in (
        amazon.post("delivered"),
        amazon.sign("A test"),
        amazon.mail(b"x", id="AMAZON_SES_SETUP_NOTIFICATION"),
    ):
        assert await hooks.post("ses", post) == 200
    assert await hooks.post("resend", hooks.posters["resend"].post("delivered")) == 200
    for kind, post, named in [
        ("postmark", hooks.posters["postmark"].post("hard"), "/hooks/email"),
        ("postmark", replace(hooks.posters["postmark"].mail(b"x"), body=b'{"RawEmail": "cut'), "JSON"),
        ("sendgrid", hooks.posters["sendgrid"].post("hard"), "/hooks/email"),
        ("mailgun", hooks.posters["mailgun"].mail(None, attachments='[{"url": "x"}]'), "forward("),
        ("ses", amazon.mail(None, action={"type": "Lambda"}), "S3 or SNS action"),
    ]:
        with capture_logs() as logs:
            assert await hooks.post(kind, post) == 503
        assert named in reasons(logs)
    assert await hooks.stored() == []


async def test_ses_mail_as_text_and_from_the_configured_bucket_only(inbound_hooks, s3, monkeypatch):
    hooks, amazon, text = inbound_hooks, inbound_hooks.posters["ses"], "Subject: Köln 📬\r\n\r\nHi\r\n".encode()
    assert (await hooks.deliver("ses", text, action={"type": "SNS", "encoding": "UTF8"})).raw == text

    def stored_at(key, bucket="received"):
        return {"type": "S3", "bucketName": bucket, "objectKey": key}

    for bucket in ("received", "not-ours"):
        s3.create_bucket(Bucket=bucket)
        for key in ("in/a", "private/a"):
            s3.put_object(Bucket=bucket, Key=key, Body=AWKWARD_MAIL)
    s3.put_object(Bucket="received", Key="in/kms", Body=b"\x8f" * 99, Metadata={"x-amz-key-v2": "a2V5"})
    assert await hooks.post("ses", amazon.mail(None, action=stored_at("in/a"))) == 503
    hooks.environ.update(EMAIL_AWS_ID="id", EMAIL_AWS_KEY="key")
    bucket = {"s3_bucket": "received", "s3_prefix": "in/", "s3_endpoint_url": s3.meta.endpoint_url}
    await hooks.configure(ses=bucket | {"username_env": "EMAIL_AWS_ID", "secret_env": "EMAIL_AWS_KEY"})
    assert (await hooks.deliver("ses", None, action=stored_at("in/a"))).raw == AWKWARD_MAIL
    with capture_logs() as logs:
        for action in (stored_at("in/a", "not-ours"), stored_at("private/a")):
            assert await hooks.post("ses", amazon.mail(None, action=action)) == 503
        for key in ("in/kms", "in/gone"):
            envelope, raw = await hooks.deliver("ses", None, action=stored_at(key), id=key)
            assert (envelope.problem, b"Subject: As SES read it\r\n" in raw) == ("unreadable", True)
    assert all(named in reasons(logs) for named in ("s3_prefix", "KMS", "no longer"))
    s3.put_object(Bucket="received", Key="in/gone", Body=AWKWARD_MAIL)
    assert (await hooks.deliver("ses", None, action=stored_at("in/gone"), id="in/gone")).raw == AWKWARD_MAIL
    for module in (ses, vendor):
        monkeypatch.setattr(module, "MAX_MAIL_BYTES", 100)
    envelope, raw = await hooks.deliver("ses", None, action=stored_at("in/a"))
    assert (envelope.problem, raw) == ("too_large", AWKWARD_MAIL[:100])
    await hooks.configure(ses=bucket | {"s3_bucket": "missing"})
    assert await hooks.post("ses", amazon.mail(None, action=stored_at("in/a", "missing"))) == 503


async def test_resends_download_gets_no_key_and_follows_no_redirect(inbound_hooks, monkeypatch):
    hooks, poster = inbound_hooks, inbound_hooks.posters["resend"]
    await hooks.deliver("resend", letter())
    assert [login for _, login in poster.asked] == ["Bearer re_full_access", None]
    elsewhere = poster.link(letter())
    for page in [(302, f"Location: {elsewhere}"), (403, ""), (200, "Content-Encoding: gzip")]:
        assert await hooks.post("resend", poster.mail(page)) == 503
    assert not any(path in elsewhere for path, _ in poster.asked)
    for url in ("file:///mail.eml", "http://[", "/relative"):
        post = poster.mail(None, id="odd")
        poster.pages["/emails/receiving/odd"]["raw"] = {"download_url": url}
        assert await hooks.post("resend", post) == 503
    assert await hooks.post("resend", poster.mail(letter(), id="../api-keys")) == 503
    with capture_logs() as logs:
        hooks.environ["EMAIL_RESEND_KEY"] = "re_sending_only"
        assert await hooks.post("resend", poster.mail(letter())) == 503
    assert ("secret_env" in reasons(logs), "re_sending" in str(logs)) == (True, False)
    hooks.environ["EMAIL_RESEND_KEY"] = poster.api_key

    young, old = (poster.mail(b"x", id="lost", created=datetime.now(UTC) - timedelta(hours=age)) for age in (1, 13))
    page = poster.pages.pop("/emails/receiving/lost")
    assert [await hooks.post("resend", post) for post in (young, old, old)] == [503, 200, 200]
    ((envelope, raw),) = await hooks.stored()
    assert (envelope.problem, b"Subject: As Resend read it\r\n" in raw) == ("unreadable", True)
    poster.pages["/emails/receiving/lost"] = page
    assert (await hooks.post("resend", old), [one.raw for one in await hooks.stored()]) == (200, [b"x"])
    monkeypatch.setattr(resend, "FETCH_SECONDS", 0)
    assert await hooks.post("resend", poster.mail(letter())) == 503


async def test_resends_link_cannot_lead_to_an_internal_address(inbound_hooks):
    poster = inbound_hooks.posters["resend"]
    del inbound_hooks.environ["POSTROOM_ALLOWED_NETWORKS"]
    assert await inbound_hooks.post("resend", poster.mail(letter(), id="m1")) == 503
    assert [path for path, _ in poster.asked] == ["/emails/receiving/m1"]


async def test_a_source_that_could_not_verify_is_refused(harness):
    for entry, named in [
        ({"kind": "postmark"}, "webhook_secret_env"),
        ({"kind": "mailgun", "basic_auth_env": "EMAIL_A"}, "webhook_secret_env"),
        ({"kind": "sendgrid"}, "basic_auth_env"),
        ({"kind": "resend", "webhook_secret_env": "EMAIL_A"}, "secret_env"),
        ({"kind": "ses", "sns_topic_arn": "mail-events"}, "ARN"),
        (SesPoster().source(secret_env="EMAIL_A"), "go together"),
        (SesPoster().source(s3_prefix="in/"), "need s3_bucket"),
    ]:
        with pytest.raises(ValidationError, match=named):
            await harness.configure(inbound=[entry | {"name": "in"}])
    async with harness.runtime.database.autocommit() as connection:
        assert await load_sources(connection) == {}


async def test_the_manuals_example_applies_and_every_setting_is_explained(harness):
    manual = (Path(__file__).parents[4] / "docs/inbound.md").read_text().partition("## From a vendor's webhook")[2]
    await harness.configure(**yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]))
    async with harness.runtime.database.autocommit() as connection:
        assert {source.kind for source in (await load_sources(connection)).values()} == POSTERS.keys()
    settings = {name for model in get_args(AnyVendorSource) for name in model.model_fields} - {"name", "kind"}
    assert [name for name in settings if f"`{name}`" not in manual] == []
