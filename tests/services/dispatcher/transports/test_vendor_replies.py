"""Every documented reply of each HTTP API, and some that nobody documents."""

import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest

from postroom.addresses import Mailbox
from postroom_core.delivery.outcome import Cause, Verdict
from postroom_core.mime.mail import File
from postroom_core.outbound import client
from postroom_core.runtime.credentials import CredentialError
from postroom_dispatcher.transports import ses
from tests.support.mails import make_mail
from tests.support.smtp_sink import STALL
from tests.support.vendors.server import RESET, Answer

ACCOUNT, THROTTLED, PERMANENT = Verdict.ACCOUNT_FAULT, Verdict.THROTTLED, Verdict.PERMANENT
TRANSIENT, RECIPIENT, UNKNOWN = Verdict.TRANSIENT, Verdict.BAD_RECIPIENT, Verdict.UNKNOWN


def from_ses(status, name, message="x"):
    return Answer(status, {"message": message}, {"x-amzn-ErrorType": name})


def from_postmark(status, code, message="x"):
    return Answer(status, {"ErrorCode": code, "Message": message})


def from_sendgrid(status, message="x", **rest):
    return Answer(status, {"errors": [{"message": message, **rest}]})


def from_resend(status, name, message="x"):
    return Answer(status, {"statusCode": status, "name": name, "message": message})


def from_gmail(status, reason, message="x"):
    return Answer(status, {"error": {"code": status, "message": message, "errors": [{"reason": reason}]}})


def in_two_minutes():
    return datetime.now(UTC) + timedelta(minutes=2)


DOCUMENTED = {
    "ses": [
        (from_ses(429, "TooManyRequestsException", "Maximum sending rate exceeded."), THROTTLED),
        (from_ses(400, "ThrottlingException"), THROTTLED),
        (from_ses(400, "LimitExceededException"), THROTTLED),
        (from_ses(429, "TooManyRequestsException", "Daily message quota exceeded."), ACCOUNT),
        (from_ses(400, "SendingPausedException"), ACCOUNT),
        (from_ses(400, "SendingPausedException:http://internal.example.com/"), ACCOUNT),
        (from_ses(400, "AccountSuspendedException"), ACCOUNT),
        (from_ses(400, "MailFromDomainNotVerifiedException"), ACCOUNT),
        (from_ses(404, "NotFoundException"), ACCOUNT),
        (from_ses(403, "AccessDeniedException"), ACCOUNT),
        (from_ses(400, "MessageRejected", "Email address is not verified. The following failed"), ACCOUNT),
        (from_ses(400, "MessageRejected", "Message contains a virus."), PERMANENT),
        (from_ses(400, "BadRequestException", "Illegal address"), PERMANENT),
        (from_ses(500, "InternalFailure"), TRANSIENT),
    ],
    "postmark": [
        (from_postmark(401, 10), ACCOUNT),
        *((from_postmark(422, code), ACCOUNT) for code in (400, 401, 405, 412, 413, 422, 1235, 1236, 1480)),
        (from_postmark(422, 406), RECIPIENT),
        (from_postmark(422, 300, "Invalid 'To' address: 'pat@example.com'."), RECIPIENT),
        (from_postmark(422, 300, "Invalid 'From' address"), PERMANENT),
        *((from_postmark(422, code), PERMANENT) for code in (402, 403, 410, 411)),
        (Answer(415), PERMANENT),
        (from_postmark(500, 101), TRANSIENT),
        (from_postmark(503, 100), TRANSIENT),
        (Answer(200, {"MessageID": "m1", "Message": "Message accepted, but delivery may be delayed."}), "accepted"),
    ],
    "sendgrid": [
        (from_sendgrid(400, field=None, help=None), PERMANENT),
        (from_sendgrid(400, field="personalizations.0.to.0.email"), RECIPIENT),
        (from_sendgrid(400, field="personalizations.0.cc.7.email"), PERMANENT),
        (from_sendgrid(401, "Maximum credits exceeded"), ACCOUNT),
        (from_sendgrid(403, field="from"), ACCOUNT),
        (Answer(202), "accepted"),
    ],
    "mailgun": [
        (Answer(400, {"message": "to parameter is not a valid address. please check documentation"}), RECIPIENT),
        (Answer(400, {"message": "from parameter is not a valid address"}), PERMANENT),
        (Answer(402, {"message": "x"}), ACCOUNT),
        (Answer(420, {"message": "Domain example.com is not allowed to send: recipient limit exceeded"}), THROTTLED),
        (Answer(421, {"message": "Domain example.com is not allowed to send: Please activate your account"}), ACCOUNT),
        (Answer(429, {"message": "Limit exceeded, try again after 3600 seconds"}), ACCOUNT),
        (Answer(404, {"message": "Domain not found"}), ACCOUNT),
        (Answer(200, "Mailgun Magnificent API"), ACCOUNT),
    ],
    "resend": [
        (from_resend(401, "missing_api_key"), ACCOUNT),
        (from_resend(401, "restricted_api_key"), ACCOUNT),
        (from_resend(403, "invalid_api_key"), ACCOUNT),
        (from_resend(403, "validation_error", "The domain is not verified"), ACCOUNT),
        (from_resend(400, "validation_error"), PERMANENT),
        (from_resend(422, "invalid_attachment"), PERMANENT),
        (from_resend(409, "concurrent_idempotent_requests"), TRANSIENT),
        (from_resend(409, "invalid_idempotent_request"), PERMANENT),
        (from_resend(429, "rate_limit_exceeded"), THROTTLED),
        (from_resend(429, "daily_quota_exceeded"), ACCOUNT),
        (from_resend(429, "monthly_quota_exceeded"), ACCOUNT),
        (from_resend(500, "application_error"), TRANSIENT),
    ],
    "gmail_api": [
        (from_gmail(403, "rateLimitExceeded"), THROTTLED),
        (from_gmail(403, "userRateLimitExceeded"), THROTTLED),
        (from_gmail(403, "dailyLimitExceeded"), ACCOUNT),
        (from_gmail(400, "failedPrecondition", "Mail service not enabled"), ACCOUNT),
        (from_gmail(400, "invalidArgument", "Invalid To header"), RECIPIENT),
        (from_gmail(400, "invalidArgument"), PERMANENT),
    ],
}
PAGE = "<html><body>Ooops</body></html>"
FROM_ANYONE = [
    *((Answer(200, body), UNKNOWN) for body in ("", PAGE, {}, {"id": None})),
    *((Answer(status, PAGE), ACCOUNT) for status in (401, 403, 404)),
    *((Answer(status, PAGE), TRANSIENT) for status in (400, 408, 418, 500, 502, 503, 599)),
    *((Answer(500, body), TRANSIENT) for body in ([1], "null", "[" * 5000, "x" * 200_000)),
    (Answer(500, {"errors": 5, "error": [], "message": {}, "Message": 1, "ErrorCode": [], "name": 0}), TRANSIENT),
    (Answer(302), ACCOUNT),
    (Answer(413, PAGE), PERMANENT),
    (Answer(429, PAGE), THROTTLED),
    (Answer(429, PAGE, {"Retry-After": "301"}), ACCOUNT),
    *((Answer(429, PAGE, {"Retry-After": wait}), THROTTLED) for wait in ("300", "soon", "-1", "nan", "0001-01-01")),
    (RESET, UNKNOWN),
]


@pytest.mark.parametrize("kind", DOCUMENTED)
async def test_each_reply_has_its_outcome_after_one_request(kind, vendor, transport):
    for answer, verdict in DOCUMENTED[kind] + FROM_ANYONE:
        vendor.always = answer
        vendor.requests.clear()
        outcome = await transport.send(make_mail())

        assert outcome.verdict == verdict, str(answer)[:200]
        assert list(outcome.recipients) == (["pat@example.com"] if verdict is RECIPIENT else [])
        assert "@" not in outcome.code and len(outcome.code) < 60
        renewed_token = kind == "gmail_api" and outcome.code == "401"
        assert len(vendor.requests) == 1 + renewed_token


@pytest.mark.parametrize("kind", ["postmark"])
async def test_the_key_follows_no_redirect(vendor, transport):
    vendor.script(Answer(307, "", {"Location": "/elsewhere"}))
    assert (await transport.send(make_mail())).verdict is ACCOUNT
    assert len(vendor.requests) == 1


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("ses", from_ses(400, "MessageRejected", "Email address is not verified.")),
        (
            "ses",
            from_ses(403, "AccessDeniedException", "not authorized to perform `ses:Send' on resource `a:identity/b'"),
        ),
        ("postmark", from_postmark(422, 400, "The 'From' address you supplied is not a Sender Signature")),
        ("sendgrid", from_sendgrid(403, "The from address does not match a verified Sender Identity", field="from")),
        ("resend", from_resend(403, "validation_error", "The example.org domain is not verified.")),
        ("smtp", "553 5.7.1 <news@example.com>: Sender address rejected: not owned by user"),
        ("smtp", "554 5.2.252 SendAsDenied; hello@example.com not allowed to send as news@example.com"),
    ],
)
async def test_a_refused_from_is_only_a_guess_and_a_refused_key_is_conclusive(kind, vendor, connect, answer):
    vendor.always = {"MAIL": answer} if kind == "smtp" else answer
    mail = make_mail(sender=Mailbox("news@example.com"))
    outcome = await connect(vendor).send(mail)
    assert (outcome.verdict, outcome.likely_cause) == (ACCOUNT, Cause.ACCOUNT)

    vendor.always = {"MAIL": "530 5.7.0 log in first"} if kind == "smtp" else Answer(401)
    assert (await connect(vendor).send(mail)).likely_cause is Cause.LOGIN


@pytest.mark.parametrize("kind", ["ses", "sendgrid"])
async def test_silence_after_the_request_is_unknown(vendor, transport, monkeypatch):
    monkeypatch.setattr(client, "CALL_SECONDS", 0.1)
    monkeypatch.setattr(ses, "CALL_SECONDS", 0.1)
    vendor.script(STALL)
    outcome = await transport.send(make_mail())
    assert (outcome.verdict, outcome.code) == (UNKNOWN, "timeout")


@pytest.mark.parametrize(
    ("kind", "make_answer"),
    [
        ("ses", lambda: Answer(429, "", {"Retry-After": "120"})),
        ("postmark", lambda: Answer(429, "", {"Retry-After": "120"})),
        ("postmark", lambda: Answer(503, "", {"Retry-After": formatdate(time.time() + 120, usegmt=True)})),
        ("sendgrid", lambda: Answer(429, "", {"X-RateLimit-Reset": int(time.time() + 120)})),
        ("mailgun", lambda: Answer(429, {"message": "Limit exceeded, try again after 120 seconds"})),
        ("mailgun", lambda: Answer(420, {"message": f"try again after {in_two_minutes():%a, %d %b %Y %H:%M:%S} UTC"})),
        ("resend", lambda: Answer(429, "", {"ratelimit-reset": "120"})),
        (
            "gmail_api",
            lambda: from_gmail(429, "rateLimitExceeded", f"Retry after {in_two_minutes():%FT%T}.196Z (Mail)"),
        ),
    ],
)
async def test_the_asked_wait_is_passed_on(vendor, transport, make_answer):
    vendor.script(make_answer())
    assert (await transport.send(make_mail())).retry_after == pytest.approx(120, abs=20)


@pytest.mark.parametrize("kind", ["postmark", "sendgrid", "mailgun"])
async def test_addresses_that_fail_a_request_are_left_out_of_the_next(vendor, transport):
    bad = ["malformed@example.com", "malformed@example.org"]
    good = ["formed@example.com", "pat@example.com"]
    outcome = await transport.send(make_mail(to=bad[:1], cc=[good[0], bad[1]], bcc=good[1:]))

    assert outcome.verdict is Verdict.ACCEPTED
    assert {address: own.verdict for address, own in outcome.recipients.items()} == dict.fromkeys(bad, RECIPIENT)
    assert [mail.envelope for mail in vendor.delivered] == [good]


@pytest.mark.parametrize("kind", ["postmark"])
async def test_postmark_skips_inactive_recipients_inside_a_success(vendor, transport):
    vendor.inactive = ["joann@example.com", "o'lee@example.com"]
    others = ["ann@example.com", "joann@example.co", "lee@example.com"]
    outcome = await transport.send(make_mail(to=["JoAnn@example.com", "o'lee@example.com", *others]))

    assert outcome.verdict is Verdict.ACCEPTED
    assert list(outcome.recipients) == ["JoAnn@example.com", "o'lee@example.com"]
    assert not any(own.hard_bounce for own in outcome.recipients.values())


@pytest.mark.parametrize("kind", ["resend"])
async def test_blind_copies_that_break_off_tell_who_is_still_owed(vendor, transport):
    blind = ["x@example.com", "y@example.com", "z@example.com"]
    vendor.script(None, from_resend(429, "rate_limit_exceeded"))
    outcome = await transport.send(make_mail(to=[], bcc=blind))

    assert (outcome.verdict, list(outcome.recipients)) == (Verdict.ACCEPTED, blind[1:])
    await transport.send(make_mail(to=[], bcc=blind, recipients=blind[1:]))
    assert [mail.envelope for mail in vendor.delivered] == [[address] for address in blind]


@pytest.mark.parametrize("kind", ["resend"])
async def test_resend_is_given_no_type_that_contradicts_the_extension(vendor, transport):
    files = (File("bill.pdf", "application/octet-stream", b"%PDF"), File("logs.tar.gz", "application/gzip", b"1"))
    await transport.send(make_mail(files=files))
    assert [file[1] for file in vendor.delivered[0].files] == ["application/pdf", "application/gzip"]


@pytest.mark.parametrize("kind", ["ses"])
async def test_ses_takes_the_default_chain_and_a_configuration_set(vendor, connect):
    transport = connect(vendor, username_env=None, secret_env=None, configuration_set="events")
    assert (await transport.send(make_mail())).verdict is Verdict.ACCEPTED
    assert "Credential=testing/" in vendor.requests[0].headers["authorization"]
    assert vendor.requests[0].json["ConfigurationSetName"] == "events"


@pytest.mark.parametrize("kind", ["ses"])
@pytest.mark.parametrize("missing", ["AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID"])
async def test_ses_without_a_region_or_keys_is_an_account_fault(vendor, connect, monkeypatch, missing):
    monkeypatch.delenv(missing)
    transport = connect(vendor, username_env=None, secret_env=None, region=None)
    assert (await transport.send(make_mail())).verdict is ACCOUNT
    assert not vendor.requests


@pytest.mark.parametrize("kind", ["mailgun"])
async def test_mailgun_is_called_at_its_own_domain(vendor, connect):
    settings = {"from_address": "a@example.org", "mailgun_domain": "example.com", "base_url": f"{vendor.url}/v3/"}
    assert (await connect(vendor, **settings).send(make_mail())).verdict is Verdict.ACCEPTED


@pytest.mark.parametrize(("kind", "url"), [("mailgun", "api.eu.mailgun.net"), ("sendgrid", "api.eu.sendgrid.com")])
async def test_the_region_chooses_the_endpoint(vendor, connect, url):
    assert connect(vendor, base_url=None, region="EU").base_url == f"https://{url}"
    assert connect(vendor, base_url=None).base_url == f"https://{url.replace('.eu', '')}"


@pytest.mark.parametrize("kind", ["sendgrid"])
async def test_a_key_that_no_header_can_hold_is_named_but_not_shown(vendor, connect):
    with pytest.raises(CredentialError, match=r"^EMAIL_KEY holds a line break"):
        await connect(vendor, {"EMAIL_KEY": "first\nsecond"}).send(make_mail())
