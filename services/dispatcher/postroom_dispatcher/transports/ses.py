"""Amazon SES, through version 2 of its API."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

import aioboto3
from aiobotocore.config import AioConfig
from botocore import exceptions as aws
from botocore.parsers import ResponseParserError

from postroom.credentials import Credentials
from postroom.delivery.outcome import Outcome, Verdict
from postroom.email.header_encoding import encode_mailbox, unfolded
from postroom.email.mail import Mail
from postroom.email.mime import build_mime
from postroom.email.provider import Provider
from postroom.email.transport import METADATA_KEY, Transport
from postroom_dispatcher.transports.failure import hiding
from postroom_dispatcher.transports.http_client import CALL_SECONDS, CONNECT_SECONDS, verdict_for_status
from postroom_dispatcher.transports.recipients import owed_only, send_to_ascii_addresses

_VERDICTS = {
    "TooManyRequestsException": Verdict.THROTTLED,
    "ThrottlingException": Verdict.THROTTLED,
    "Throttling": Verdict.THROTTLED,
    "LimitExceededException": Verdict.THROTTLED,
    "SendingPausedException": Verdict.ACCOUNT_FAULT,
    "AccountSuspendedException": Verdict.ACCOUNT_FAULT,
    "MailFromDomainNotVerifiedException": Verdict.ACCOUNT_FAULT,
    "ExpiredTokenException": Verdict.ACCOUNT_FAULT,
    "UnrecognizedClientException": Verdict.ACCOUNT_FAULT,
    "InvalidSignatureException": Verdict.ACCOUNT_FAULT,
    "AccessDeniedException": Verdict.ACCOUNT_FAULT,
}
_ACCOUNT_TEXTS = ("daily message quota exceeded", "address is not verified", "address not verified")
_SEND = "SendEmail"


class SesTransport(Transport):
    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        self._resources = AsyncExitStack()
        self._opening = asyncio.Lock()
        self._client: Any = None
        self._keys: dict[str, str] = {}

    async def send(self, mail: Mail) -> Outcome:
        outcome = await send_to_ascii_addresses(mail, self._submit)
        return hiding(self._keys.values(), outcome)

    async def _submit(self, mail: Mail) -> Outcome:
        try:
            reply = await (await self._open()).send_email(**self._request(mail))
        except aws.ClientError as error:
            return _refusal(error)
        except (aws.ConnectionError, aws.HTTPClientError, ResponseParserError) as error:
            return _without_reply(error)
        except aws.BotoCoreError as error:
            # No region, no credentials, or none to be had from the default chain.
            return Outcome(Verdict.ACCOUNT_FAULT, type(error).__name__, str(error))
        if not reply.get("MessageId"):
            return Outcome(Verdict.UNKNOWN, "200", "the reply holds no MessageId")
        return Outcome(Verdict.ACCEPTED, "200", provider_message_id=reply["MessageId"])

    def _request(self, mail: Mail) -> dict[str, object]:
        owed = owed_only(mail)
        envelope = {"ToAddresses": owed.to, "CcAddresses": owed.cc, "BccAddresses": owed.bcc}
        request: dict[str, object] = {
            "FromEmailAddress": unfolded(encode_mailbox(mail.sender)),
            "Destination": {field: [one.address for one in listed] for field, listed in envelope.items() if listed},
            "Content": {"Raw": {"Data": build_mime(mail)}},
            "EmailTags": [{"Name": METADATA_KEY, "Value": mail.id}],
        }
        if self.provider.configuration_set:
            request["ConfigurationSetName"] = self.provider.configuration_set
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
                    # botocore would try again after a timeout, and SES cannot tell that it is the same mail.
                    retries={"total_max_attempts": 1},
                    connect_timeout=CONNECT_SECONDS,
                    read_timeout=CALL_SECONDS,
                    max_pool_connections=provider.max_connections,
                )
                session = aioboto3.Session(region_name=provider.region, **self._keys)
                # A client made while the default chain had nothing would never ask it again.
                if await session.get_credentials() is None:
                    raise aws.NoCredentialsError
                client = session.client("sesv2", endpoint_url=provider.base_url, config=config)
                self._client = await self._resources.enter_async_context(client)
        return self._client

    async def close(self) -> None:
        await self._resources.aclose()


def _refusal(error: aws.ClientError) -> Outcome:
    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
    name, message = (str(error.response.get("Error", {}).get(field) or "") for field in ("Code", "Message"))
    name = name if name.isalpha() else ""
    verdict = _VERDICTS.get(name) or verdict_for_status(status, from_vendor=bool(name))
    if any(text in message.lower() for text in _ACCOUNT_TEXTS):
        verdict = Verdict.ACCOUNT_FAULT
    elif error.operation_name != _SEND and verdict is Verdict.PERMANENT:
        # From STS, while the default chain was getting credentials.
        verdict = Verdict.ACCOUNT_FAULT
    return Outcome(verdict, f"{status} {name}".strip(), message)


def _without_reply(error: Exception) -> Outcome:
    # aiobotocore reports a reset after the request as a failure to connect too. Only a real one has `os_error`.
    unconnected = hasattr(error.__context__, "os_error") or isinstance(error, aws.ConnectTimeoutError)
    if unconnected:
        return Outcome(Verdict.TRANSIENT, "no_connection", str(error))
    return Outcome(Verdict.UNKNOWN, "timeout" if isinstance(error, aws.ReadTimeoutError) else "disconnected")
