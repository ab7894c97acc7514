import asyncio
from dataclasses import replace

import httpx
import pytest

from postroom_core.email.provider import Provider
from postroom_core.inbound.verifier import VerificationError, WebhookPost
from postroom_webhooks.verifiers import ses
from tests.support.feedback import FakeSns
from tests.support.hooks import CERTIFICATE_URL, SNS, TOPIC, Ses
from tests.support.waiting import until

CONFIRM_URL = f"{SNS}/?Action=ConfirmSubscription&TopicArn={TOPIC}&Token=abc"
CONFIRMATION = {"Type": "SubscriptionConfirmation", "Token": "abc", "SubscribeURL": CONFIRM_URL}
OTHER_ORIGINS = [
    "http://sns.eu-west-1.amazonaws.com",
    "https://sns.us-east-1.amazonaws.com",
    "https://sns.s3-eu-west-1.amazonaws.com",
    "https://sns.eu-west-1.amazonaws.com.example.com",
    "https://sns.eu-west-1.amazonaws.com@example.com",
    "https://user@sns.eu-west-1.amazonaws.com",
    "https://sns.eu-west-1.amazonaws.com:8443",
    "https://snsXeu-west-1.amazonaws.com",
    "https://example.com/?https://sns.eu-west-1.amazonaws.com",
]


@pytest.fixture
def sns():
    return FakeSns(Ses().certificate)


@pytest.fixture
async def verify(sns):
    async with httpx.AsyncClient(transport=httpx.MockTransport(sns)) as client:
        verifier = ses.SesVerifier(client)
        yield lambda post, **settings: verifier.verify(
            WebhookPost(Provider(**Ses().provider(**settings)), None, post.headers, post.body)
        )


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize("subject", [{}, {"Subject": None}, {"Subject": "Grüße\nvon SES"}])
async def test_both_signature_versions(verify, version, subject):
    post = Ses().sign("line\n你好", version=version, MessageId="m-1", **subject)
    assert (await verify(post)).post_id == b"m-1"
    with pytest.raises(VerificationError, match="signature"):
        await verify(post.replacing(b"m-1", b"m-2"))


async def test_the_certificate_is_fetched_once(verify, sns):
    await asyncio.gather(*(verify(Ses().post("hard")) for _ in range(5)))
    await verify(Ses().post("hard"))
    assert sns.asked == [CERTIFICATE_URL]


async def test_somebody_elses_topic_is_refused_though_amazon_signed_it(verify, sns):
    with pytest.raises(VerificationError, match="topic"):
        await verify(Ses().sign("x", TopicArn=TOPIC.replace("123456789012", "999999999999"), **CONFIRMATION))
    assert sns.asked == []


@pytest.mark.parametrize("origin", OTHER_ORIGINS)
async def test_only_the_topics_own_host_is_ever_asked(verify, sns, origin):
    with pytest.raises(VerificationError, match="host"):
        await verify(Ses().sign("x", SigningCertURL=f"{origin}/certificate.pem"))
    with pytest.raises(VerificationError, match="host"):
        await verify(Ses().sign("x", **CONFIRMATION | {"SubscribeURL": f"{origin}/?Token=abc"}))
    assert sns.asked == [CERTIFICATE_URL]


async def test_the_host_follows_the_topics_partition(verify, sns):
    topic, url = "arn:aws-cn:sns:cn-north-1:123456789012:t", "https://sns.cn-north-1.amazonaws.com.cn/c.pem"
    sns.replies[url] = (200, Ses().certificate)
    assert await verify(Ses().sign("x", TopicArn=topic, SigningCertURL=url), sns_topic_arn=topic)


async def test_only_a_signed_subscription_is_confirmed(verify, sns):
    sns.replies[CONFIRM_URL] = (200, b"<ok/>")
    with pytest.raises(VerificationError):
        await verify(Ses("stranger").sign("x", **CONFIRMATION))
    await verify(Ses().sign("x", **CONFIRMATION | {"Type": "UnsubscribeConfirmation"}))
    assert CONFIRM_URL not in sns.asked
    await verify(Ses().sign("x", **CONFIRMATION))
    assert sns.asked[-1] == CONFIRM_URL


@pytest.mark.parametrize(
    "reply", [(500, b""), (302, b""), (200, b"no certificate"), (200, b"x" * 100_000)], ids=range(4)
)
async def test_a_failed_download_is_our_fault_and_soon_forgotten(verify, sns, monkeypatch, reply):
    monkeypatch.setattr(ses, "REMEMBER_FAILURE_SECONDS", 0.01)
    good, sns.replies[CERTIFICATE_URL] = sns.replies[CERTIFICATE_URL], reply
    with pytest.raises(ses.SnsError):
        await verify(Ses().post("hard"))
    assert len(sns.asked) == 1
    sns.replies[CERTIFICATE_URL] = good

    async def verifies():
        (result,) = await asyncio.gather(verify(Ses().post("hard")), return_exceptions=True)
        return not isinstance(result, Exception)

    await until(verifies)


async def test_made_up_certificate_names_cause_few_downloads_and_stop_no_known_one(verify, sns):
    await verify(Ses().post("hard"))
    for n in range(40):
        with pytest.raises(ses.SnsError):
            await verify(Ses().sign("x", SigningCertURL=f"{SNS}/{n}.pem"))
    assert len(sns.asked) <= ses.MAX_FETCHES + 1
    assert await verify(Ses().post("hard"))


async def test_raw_delivery_is_refused_by_name(verify):
    with pytest.raises(VerificationError, match="raw message delivery"):
        await verify(replace(Ses().post("hard"), headers={"x-amz-sns-rawdelivery": "true"}))
