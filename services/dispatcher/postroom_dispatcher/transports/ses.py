"""Sends a MIME message through version 2 of the Amazon SES API."""

import asyncio
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Annotated, Any, Self

import aioboto3
from aiobotocore.config import AioConfig
from botocore import exceptions as aws
from pydantic import Field, model_validator

from postroom.results import Refusal
from postroom_core.config.sections import Slug
from postroom_core.delivery.concurrency import MAX_CONNECTIONS_FACTOR
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.provider_settings import Limit, LowerCaseSlug, ProviderSettings, Url
from postroom_core.email.transport import METADATA_KEY, Transport
from postroom_core.mime.builder import Accepts, build_mime
from postroom_core.mime.header_encoding import encode_mailbox, unfolded
from postroom_core.mime.mail import Mail
from postroom_core.outbound.client import CALL_SECONDS, CONNECT_SECONDS, Reply
from postroom_core.outbound.failure import finish_outcome
from postroom_core.runtime.aws_session import VerifyingSession
from postroom_core.runtime.credentials import Credentials, VariableName
from postroom_dispatcher.transports.recipients import only_remaining_recipients, send_to_ascii_addresses
from postroom_dispatcher.transports.smtp.known_hosts import without_ses_tracking

_VERDICTS = {
    "TooManyRequestsException": Verdict.THROTTLED,
    "ThrottlingException": Verdict.THROTTLED,
    "Throttling": Verdict.THROTTLED,
    "LimitExceededException": Verdict.THROTTLED,
    "SendingPausedException": Verdict.ACCOUNT_FAULT,
    "AccountSuspendedException": Verdict.ACCOUNT_FAULT,
    "MailFromDomainNotVerifiedException": Verdict.ACCOUNT_FAULT,
    "AccessDeniedException": Verdict.ACCOUNT_FAULT,
}
_WRONG_KEY = ("ExpiredTokenException", "UnrecognizedClientException", "InvalidSignatureException")
_ACCOUNT_TEXTS = ("daily message quota exceeded", "address is not verified")


class SesSettings(ProviderSettings):
    region: LowerCaseSlug | None = None
    username_env: VariableName | None = None
    secret_env: VariableName | None = None
    base_url: Url | None = None
    configuration_set: Slug | None = None
    sns_topic_arn: Annotated[str, Field(max_length=400)] | None = None

    @property
    def limits_that_count_recipients(self) -> Collection[Limit]:
        return ("max_per_second", "max_per_minute", "max_per_day")

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if bool(self.username_env) != bool(self.secret_env):
            raise ValueError("username_env and secret_env go together")
        return self


class SesTransport(Transport):
    settings_model = SesSettings
    settings: SesSettings

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        self._resources = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._client: Any = None
        self._keys: dict[str, str] = {}

    async def send(self, mail: Mail) -> Outcome:
        if mail.forbid_tracking:
            mail = without_ses_tracking(mail)
        outcome = await send_to_ascii_addresses(mail, self._submit)
        return finish_outcome(outcome, self._keys.values())

    async def _submit(self, mail: Mail) -> Outcome:
        try:
            return _outcome((await (await self._open()).send_email(**self._request(mail)))["reply"])
        except aws.ClientError as error:
            if "reply" in error.response:
                return _outcome(error.response["reply"])
            # This error came from STS, while AWS's default chain was getting credentials.
            return Outcome(Verdict.ACCOUNT_FAULT, "aws_credentials", str(error), cause=Cause.LOGIN)
        except (aws.ConnectionError, aws.HTTPClientError) as error:
            return _without_reply(error)
        except aws.BotoCoreError as error:
            # The region or the credentials are missing.
            return Outcome(Verdict.ACCOUNT_FAULT, type(error).__name__, str(error), cause=Cause.LOGIN)

    def _request(self, mail: Mail) -> dict[str, object]:
        remaining = only_remaining_recipients(mail)
        envelope = {"ToAddresses": remaining.to, "CcAddresses": remaining.cc, "BccAddresses": remaining.bcc}
        request: dict[str, object] = {
            "FromEmailAddress": unfolded(encode_mailbox(mail.sender)),
            "Destination": {field: [one.address for one in listed] for field, listed in envelope.items() if listed},
            "Content": {"Raw": {"Data": _message(mail)}},
            "EmailTags": [{"Name": METADATA_KEY, "Value": mail.id}],
        }
        if self.settings.configuration_set:
            request["ConfigurationSetName"] = self.settings.configuration_set
        return request

    async def _open(self) -> Any:
        provider = self.provider
        async with self._opening:
            if self._client is None:
                if provider.username_env and provider.secret_env:
                    self._keys = {
                        "aws_access_key_id": self.credentials.read(provider.username_env),
                        "aws_secret_access_key": self.credentials.read(provider.secret_env),
                    }
                config = AioConfig(
                    http_session_cls=VerifyingSession,
                    # botocore would try again after a timeout, and SES cannot tell that it is the same mail.
                    retries={"total_max_attempts": 1},
                    connect_timeout=CONNECT_SECONDS,
                    read_timeout=CALL_SECONDS,
                    max_pool_connections=provider.max_connections * max(MAX_CONNECTIONS_FACTOR.values()),
                )
                session = aioboto3.Session(region_name=self.settings.region, **self._keys)
                # A client that is made while the default chain has no credentials never asks for them again.
                if await session.get_credentials() is None:
                    raise aws.NoCredentialsError
                client = session.client("sesv2", endpoint_url=provider.base_url, config=config)
                self._client = await self._resources.enter_async_context(client)
                self._client.meta.events.register("before-parse.sesv2.SendEmail", _keep_reply)
        return self._client

    async def close(self) -> None:
        await self._resources.aclose()


def _message(mail: Mail) -> bytes:
    """AWS asks for 7-bit mail. A signed part cannot be encoded, and is safest as it is."""
    try:
        return build_mime(mail, Accepts.ASCII)
    except Refusal:
        return build_mime(mail)


def _keep_reply(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """Keeps the body from botocore's parser, which crashes on one that it does not expect, such as a proxy's page."""
    status, headers, body = response_dict["status_code"], response_dict["headers"], response_dict["body"]
    customized_response_dict["reply"] = Reply.read(status, headers, body)
    response_dict["body"] = b"{}"


def _outcome(reply: Reply) -> Outcome:
    if reply.succeeded and reply.string("MessageId"):
        return reply.accepted(reply.string("MessageId"))
    name = reply.headers.get("x-amzn-errortype", "").partition(":")[0]
    message = reply.string("message") or reply.string("Message")
    if name in _WRONG_KEY:
        return replace(reply.outcome(Verdict.ACCOUNT_FAULT, name, message), cause=Cause.LOGIN)
    about_the_account = any(text in message.lower() for text in _ACCOUNT_TEXTS)
    verdict = Verdict.ACCOUNT_FAULT if about_the_account else _VERDICTS.get(name, reply.usual_verdict)
    return reply.outcome(verdict, name, message)


def _without_reply(error: Exception) -> Outcome:
    # aiobotocore reports a reset after the request as a failure to connect too. Only a real one has `os_error`.
    unconnected = hasattr(error.__context__, "os_error") or isinstance(error, aws.ConnectTimeoutError)
    if unconnected:
        return Outcome(Verdict.TRANSIENT, "no_connection", str(error))
    return Outcome(Verdict.UNKNOWN, "timeout" if isinstance(error, aws.ReadTimeoutError) else "disconnected")
