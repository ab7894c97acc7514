"""The settings of the vendors that post received mail to a webhook."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from postroom_core.attachments.settings import BucketName, KeyPrefix, Region
from postroom_core.email.provider_settings import Url
from postroom_core.inbound.sources.source import Source
from postroom_core.runtime.credentials import VariableName

SNS_TOPIC = re.compile(r"arn:(aws[a-z-]*):sns:([a-z0-9-]+):[0-9]{12}:[\w.-]+")


def _check_topic(text: str) -> str:
    if len(text) > 400 or not SNS_TOPIC.fullmatch(text.strip()):
        raise ValueError("must be a topic's ARN, as in arn:aws:sns:REGION:ACCOUNT:NAME")
    return text.strip()


class SesSource(Source):
    kind: Literal["ses"]
    sns_topic_arn: Annotated[str, AfterValidator(_check_topic)]
    s3_bucket: BucketName | None = None
    """The bucket of the receipt rule's S3 action. No other bucket is read."""
    s3_prefix: KeyPrefix = ""
    s3_endpoint_url: Url | None = None
    region: Region | None = None
    """The bucket's region, if it is not the topic's."""
    username_env: VariableName | None = None
    secret_env: VariableName | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.username_env) != bool(self.secret_env):
            raise ValueError("username_env and secret_env go together")
        if not self.s3_bucket and (self.s3_prefix or self.s3_endpoint_url):
            raise ValueError("s3_prefix and s3_endpoint_url need s3_bucket")
        return self


class PostmarkSource(Source):
    kind: Literal["postmark"]
    webhook_secret_env: VariableName
    """It holds `user:password`, as in the webhook's URL."""


class SendGridSource(Source):
    kind: Literal["sendgrid"]
    webhook_secret_env: VariableName | None = None
    """It holds the public key of the webhook's security policy."""
    basic_auth_env: VariableName | None = None
    """It holds `user:password`, as in the webhook's URL."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.webhook_secret_env and not self.basic_auth_env:
            raise ValueError("needs basic_auth_env for a password in the URL, or webhook_secret_env for a public key")
        return self


class MailgunSource(Source):
    kind: Literal["mailgun"]
    webhook_secret_env: VariableName
    """It holds the HTTP webhook signing key."""
    basic_auth_env: VariableName | None = None
    """It holds `user:password`, as in the route's URL."""


class ResendSource(Source):
    kind: Literal["resend"]
    webhook_secret_env: VariableName
    secret_env: VariableName
    """It holds an API key with full access, with which the mail is fetched."""
    base_url: Url = "https://api.resend.com"


AnyVendorSource = SesSource | PostmarkSource | SendGridSource | MailgunSource | ResendSource
