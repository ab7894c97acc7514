"""An SES receipt rule posts through SNS. The post holds the mail, or names the S3 object that does."""

import asyncio
from base64 import b64decode
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

import httpx

from postroom_core.attachments.settings import AttachmentMissingError, StorageSettings
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES, Checks
from postroom_core.inbound.json_fields import JsonFields
from postroom_core.inbound.sources.vendors import SesSource
from postroom_core.inbound.statuses import InboundReason
from postroom_core.runtime.resources import Runtime
from postroom_webhooks.inbound.rebuild import header_fields, rebuild
from postroom_webhooks.inbound.vendor import (
    MAX_NOTICE_BYTES,
    InboundPost,
    InboundVendor,
    NoMailError,
    PostedMail,
    bytes_of,
    read_json,
)
from postroom_webhooks.verifiers.ses import SesVerifier

if TYPE_CHECKING:
    from postroom_core.attachments.bucket import Bucket

_CHUNK_BYTES = 256 * 1024
# SES sends a made-up mail with this id whenever a rule is saved.
_SETUP_ID = "AMAZON_SES_SETUP_NOTIFICATION"
_RESULTS = {"PASS": "pass", "FAIL": "fail", "GRAY": "none", "PROCESSING_FAILED": "temperror"}
_ENCRYPTION_KEYS = {"x-amz-key", "x-amz-key-v2"}


class Ses(InboundVendor[SesSource]):
    max_post_bytes = MAX_NOTICE_BYTES

    def __init__(self, runtime: Runtime, http: httpx.AsyncClient) -> None:
        super().__init__(runtime, http)
        self._sns = SesVerifier(http)
        self._buckets: dict[SesSource, Bucket] = {}

    async def receive(self, post: InboundPost[SesSource]) -> PostedMail | None:
        envelope = await self._sns.open(post.source.name, post.source.sns_topic_arn, post.headers, post.body)
        # SES also tests a topic with a line of plain text.
        if envelope.Type != "Notification" or not envelope.Message.lstrip().startswith("{"):
            return None
        notice = read_json(envelope.Message.encode())
        mail = read_notice(notice)
        if mail is None or notice["content"].raw_text:
            return mail
        return await self._download(post, notice["receipt"]["action"], mail)

    async def _download(self, post: InboundPost[SesSource], action: JsonFields, mail: PostedMail) -> PostedMail:
        source, key = post.source, action["objectKey"].raw_text
        if action["type"].text != "S3":
            raise NoMailError("the post holds no mail; give the topic only to the receipt rule's S3 or SNS action")
        if action["bucketName"].text != source.s3_bucket or not key.startswith(source.s3_prefix):
            raise NoMailError("the receipt rule stored the mail outside this source's s3_bucket and s3_prefix")
        try:
            async with (await self._bucket(source)).open(key) as (metadata, body):
                if _ENCRYPTION_KEYS.isdisjoint(map(str.lower, metadata)):
                    raw = await post.downloads.read(body.iter_chunks(_CHUNK_BYTES), stop_past=MAX_MAIL_BYTES)
                    return replace(mail, raw=raw).within_limit()
            advice = "the mail in S3 is encrypted; take the KMS key out of the receipt rule's S3 action"
        except AttachmentMissingError:
            advice = "the mail is no longer in s3_bucket; keep objects there for longer than SNS retries"
        return replace(mail, problem=InboundReason.UNREADABLE, advice=advice)

    async def _bucket(self, source: SesSource) -> "Bucket":
        if source in self._buckets:
            return self._buckets[source]
        # The AWS library takes long to import, and most installations never need it here.
        module = await asyncio.to_thread(import_module, "postroom_core.attachments.bucket")
        keys = {"aws_access_key_id": source.username_env, "aws_secret_access_key": source.secret_env}
        settings = StorageSettings.model_construct(
            s3_bucket=source.s3_bucket,
            s3_endpoint_url=source.s3_endpoint_url,
            s3_region=source.region or source.sns_topic_arn.split(":")[3],
        )
        given = {name: self.runtime.credentials.read(variable) for name, variable in keys.items() if variable}
        bucket = self._buckets.setdefault(source, module.Bucket(settings, given, "the source's s3_bucket"))
        self.runtime.cleanups.push_async_callback(bucket.close)
        return bucket


def read_notice(notice: JsonFields) -> PostedMail | None:
    """If the notice has no content, the mail holds only the headers. A topic may also carry other things than mail."""
    about, receipt = notice["mail"], notice["receipt"]
    if notice["notificationType"].text != "Received" or about["messageId"].text == _SETUP_ID:
        return None
    if not about["messageId"].text:
        raise NoMailError("the notification has no mail.messageId")
    spf, dkim, dmarc, spam, virus = (
        _RESULTS.get(receipt[f"{check}Verdict"]["status"].text) for check in ("spf", "dkim", "dmarc", "spam", "virus")
    )
    content = bytes_of(notice["content"])
    mail = PostedMail(
        id=about["messageId"].text.encode(),
        raw=content or rebuild(header_fields((one["name"], one["value"]) for one in about["headers"].items)),
        recipients=receipt["recipients"].texts,
        sender=about["source"].text,
        checks=Checks(spf=spf, dkim=dkim, dmarc=dmarc, spam="fail" in (spam, virus)),
    )
    if not content:
        return mail
    if receipt["action"]["encoding"].text.upper() != "BASE64":
        damaged = "\ufffd".encode() in content
        return replace(mail, advice="set the encoding of the rule's SNS action to Base64" if damaged else None)
    try:
        return replace(mail, raw=b64decode(content))
    except ValueError:
        return replace(mail, problem=InboundReason.UNREADABLE)
