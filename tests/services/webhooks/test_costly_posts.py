import json

import pytest

from tests.support import costly
from tests.support.hooks import About, Post


@pytest.mark.parametrize("kind", ["mailgun", "sendgrid", "resend", "postmark"])
async def test_an_unsigned_post_is_refused_unparsed(feedback, parsed_lengths, kind):
    claim = json.dumps({"timestamp": "1", "token": "t", "signature": "0" * 64}).encode()
    body = b'{"signature": %b, "event-data": {"values": %b}}' % (claim, costly.empty_events())
    assert (await feedback.post(kind, Post(body))).status_code == 401
    assert max(parsed_lengths) < 10_000


async def test_an_sns_envelope_with_thousands_of_values_is_refused_before_its_certificate_is_fetched(feedback):
    ses = feedback.vendors["ses"]
    post = ses.sign(ses.event("delivered", About()), Padding=[0] * 1000)
    assert ((await feedback.post("ses", post)).status_code, feedback.sns.asked) == (401, [])


async def test_mailguns_signature_is_found_behind_fields_of_the_same_name(feedback):
    mailgun = feedback.vendors["mailgun"]
    lookalike = {"signature": {"timestamp": "1", "token": "t", "signature": "s"}}
    signed = json.loads(mailgun.sign(mailgun.event("delivered", About()) | {"notes": [lookalike] * 100}).body)
    assert (await feedback.post("mailgun", Post(json.dumps(signed, sort_keys=True).encode()))).status_code == 200


@pytest.mark.parametrize(("size", "parsed"), [(5_000_000, False), (200_000, True)])
async def test_a_signed_post_past_a_limit_fails_alone(feedback, parsed_lengths, size, parsed):
    body = costly.empty_events(size)
    post = Post(body, feedback.vendors["sendgrid"].headers_for(body))
    assert (await feedback.post("sendgrid", post)).status_code == 200
    await feedback.report("sendgrid", await feedback.sent("sendgrid"), "delivered")
    huge, ordinary = await feedback.entries()
    assert (huge.status, ordinary.status) == ("FAILED", "PROCESSED")
    assert huge.note == "1 with more than 400,000 JSON values, or 50,000 in one list"
    assert (len(body) in parsed_lengths) == parsed
