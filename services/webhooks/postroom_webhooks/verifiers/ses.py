"""SES posts through SNS. Each post links to the certificate that it is signed with."""

import asyncio
import base64
import re
from collections.abc import Mapping
from typing import Literal

import httpx
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from pydantic import AwareDatetime, BaseModel, TypeAdapter, ValidationError

from postroom.errors import PostroomError
from postroom_core.inbound.sources.vendors import SNS_TOPIC
from postroom_core.inbound.verifier import VerificationError, VerifiedPost, Verifier, WebhookPost, check_timestamp
from postroom_core.runtime.json_limits import has_more_values_than
from postroom_core.runtime.logs import log

# SNS itself waits 15 seconds for our answer.
FETCH_SECONDS = 5
MAX_FETCH_BYTES = 65_536
# SNS retries after 20 seconds, and by default only three times.
REMEMBER_FAILURE_SECONDS = 5
# A certificate is fetched before the post is verified, so anybody can cause a fetch. Amazon issues a few a year.
MAX_FETCHES = 16
MAX_CERTIFICATES = 64
# The envelope must be parsed to be verified. It has a dozen values and some attributes, and the event is a string.
MAX_ENVELOPE_VALUES = 1000

_CERTIFICATE_PATH = r"[\w-]{1,200}\.pem"
_CONFIRMATION_PATH = r"\?[!-~]{1,4000}"
_DATETIME = TypeAdapter(AwareDatetime)


class SnsError(PostroomError):
    """A request to SNS failed. The post gets a 503, so SNS retries it."""


class SnsEnvelope(BaseModel):
    """The fields up to `Type` are the signed ones, in the order in which they are signed."""

    Message: str
    MessageId: str
    Subject: str | None = None
    SubscribeURL: str | None = None
    Timestamp: str
    Token: str | None = None
    TopicArn: str
    Type: Literal["Notification", "SubscriptionConfirmation", "UnsubscribeConfirmation"]
    SignatureVersion: Literal["1", "2"]
    Signature: str
    SigningCertURL: str

    def signed_text(self) -> bytes:
        unsigned = {"SignatureVersion", "Signature", "SigningCertURL"}
        unsigned |= {"SubscribeURL", "Token"} if self.Type == "Notification" else {"Subject"}
        return "".join(
            f"{name}\n{value}\n" for name, value in self if value is not None and name not in unsigned
        ).encode()


def _sns_origin(name: str, topic_arn: str) -> str:
    """Returns the only trusted host. A pattern for all regions would also match S3 buckets, which anybody can own."""
    topic = SNS_TOPIC.fullmatch(topic_arn)
    if topic is None:
        raise PostroomError(f"provider {name} needs sns_topic_arn, as arn:aws:sns:REGION:ACCOUNT:NAME")
    return f"https://sns.{topic[2]}.amazonaws.com{'.cn' if topic[1] == 'aws-cn' else ''}/"


def _trusted_url(url: str | None, origin: str, path: str) -> str:
    if url is None or not re.fullmatch(re.escape(origin) + path, url, re.ASCII):
        raise VerificationError("a URL in the post is not on the topic's SNS host")
    return url


class SesVerifier(Verifier):
    def __init__(self, http: httpx.AsyncClient) -> None:
        super().__init__(http)
        self._keys: dict[str, rsa.RSAPublicKey] = {}
        self._fetches: dict[str, asyncio.Task[rsa.RSAPublicKey]] = {}

    async def verify(self, post: WebhookPost) -> VerifiedPost:
        topic_arn = post.provider.settings.get("sns_topic_arn", "")
        envelope = await self.open(post.provider.name, topic_arn, post.headers, post.body)
        return VerifiedPost(envelope.MessageId.encode())

    async def open(self, name: str, topic_arn: str, headers: Mapping[str, str], body: bytes) -> SnsEnvelope:
        """Verifies a post to the provider or source with this name, and confirms the subscription if it asks to."""
        origin = _sns_origin(name, topic_arn)
        if headers.get("x-amz-sns-rawdelivery") == "true":
            raise VerificationError("raw message delivery removes the signature; turn it off for this subscription")
        if has_more_values_than(MAX_ENVELOPE_VALUES, body):
            raise VerificationError("the body is not a signed SNS message")
        try:
            envelope = SnsEnvelope.model_validate_json(body)
            signed_at = _DATETIME.validate_python(envelope.Timestamp)
        except ValidationError:
            raise VerificationError("the body is not a signed SNS message") from None
        # Amazon signs the posts of every customer's topic, so a valid signature alone proves nothing.
        if envelope.TopicArn != topic_arn:
            raise VerificationError("the topic is not the configured sns_topic_arn")
        check_timestamp(str(int(signed_at.timestamp())))
        key = await self._key(_trusted_url(envelope.SigningCertURL, origin, _CERTIFICATE_PATH))
        digest = hashes.SHA1() if envelope.SignatureVersion == "1" else hashes.SHA256()
        try:
            key.verify(base64.b64decode(envelope.Signature), envelope.signed_text(), padding.PKCS1v15(), digest)
        except (InvalidSignature, ValueError):
            raise VerificationError("the signature is wrong") from None
        if envelope.Type == "SubscriptionConfirmation":
            await self._fetch(_trusted_url(envelope.SubscribeURL, origin, _CONFIRMATION_PATH))
            log.info("sns_subscription_confirmed", provider=name)
        return envelope

    async def _key(self, url: str) -> rsa.RSAPublicKey:
        if url in self._keys:
            return self._keys[url]
        if url not in self._fetches:
            if len(self._fetches) >= MAX_FETCHES:
                raise SnsError("too many SNS certificates are being fetched")
            self._fetches[url] = asyncio.create_task(self._fetch_key(url))
        return await asyncio.shield(self._fetches[url])

    async def _fetch_key(self, url: str) -> rsa.RSAPublicKey:
        try:
            key = x509.load_pem_x509_certificate(await self._fetch(url)).public_key()
        except ValueError:
            key = None
        finally:
            asyncio.get_running_loop().call_later(REMEMBER_FAILURE_SECONDS, self._fetches.pop, url)
        if not isinstance(key, rsa.RSAPublicKey):
            raise SnsError("SNS did not answer with an RSA certificate")
        if len(self._keys) >= MAX_CERTIFICATES:
            del self._keys[next(iter(self._keys))]
        self._keys[url] = key
        return key

    async def _fetch(self, url: str) -> bytes:
        content = b""
        try:
            async with asyncio.timeout(FETCH_SECONDS), self.http.stream("GET", url, follow_redirects=False) as reply:
                if reply.status_code != 200:
                    raise SnsError(f"SNS answered {reply.status_code}")
                async for chunk in reply.aiter_bytes():
                    if len(content := content + chunk) > MAX_FETCH_BYTES:
                        raise SnsError("SNS's answer is too large")
        except (httpx.HTTPError, TimeoutError) as error:
            raise SnsError(f"cannot reach SNS ({type(error).__name__})") from None
        return content
