"""Sends through Gmail and Google Workspace with the Gmail API."""

import re
from base64 import urlsafe_b64encode
from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.provider_settings import OAuth, ProviderSettings, Url
from postroom_core.mime.builder import build_mime
from postroom_core.mime.mail import Mail
from postroom_core.outbound.client import Reply, seconds_to_wait
from postroom_core.outbound.oauth import AccessTokens
from postroom_core.runtime.credentials import Credentials
from postroom_dispatcher.transports.http_api import HttpTransport, blame_addresses
from postroom_dispatcher.transports.recipients import only_remaining_recipients

_SEND = "/gmail/v1/users/me/messages/send"
# Google states a size limit only for the upload path, so larger mail is sent there.
_LARGEST_IN_JSON = 512 * 1024
_BAD_ADDRESS = ("Invalid To header", "Invalid Cc header", "Invalid Bcc header")
_WAIT = re.compile(r"Retry after (\S+Z)")
_VERDICTS = {
    "rateLimitExceeded": Verdict.THROTTLED,
    "userRateLimitExceeded": Verdict.THROTTLED,
    "dailyLimitExceeded": Verdict.ACCOUNT_FAULT,
    "failedPrecondition": Verdict.ACCOUNT_FAULT,
}


class GmailApiSettings(ProviderSettings):
    oauth: OAuth = Field(description="with client_id, client_secret_env and refresh_token_env")
    base_url: Url | None = None

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if self.oauth.tenant:
            raise ValueError("oauth.tenant is for Microsoft 365, whose kind is smtp")
        return self


class GmailApiTransport(HttpTransport):
    settings_model = GmailApiSettings
    settings: GmailApiSettings
    default_url = "https://gmail.googleapis.com"

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        self._tokens = AccessTokens(self.settings.oauth, credentials)

    async def submit(self, mail: Mail) -> Outcome:
        mail = only_remaining_recipients(mail)
        # There is no envelope: Gmail reads the Bcc header, and removes it.
        bcc = (("Bcc", ", ".join(mailbox.address for mailbox in mail.bcc)),) if mail.bcc else ()
        data = build_mime(replace(mail, headers=mail.headers + bcc))
        reply = await self._post(data)
        if reply.status == 401:
            reply = await self._post(data)
        return reply.accepted(reply.string("id")) if reply.succeeded and reply.string("id") else _refusal(reply, mail)

    async def _post(self, data: bytes) -> Reply:
        token = await self._tokens.current()
        self.secrets = {token}
        headers = {"Authorization": f"Bearer {token}"}
        if len(data) <= _LARGEST_IN_JSON:
            body = {"raw": urlsafe_b64encode(data).decode()}
            reply = await self.http.post(self.base_url + _SEND, headers=headers, json=body)
        else:
            url = f"{self.base_url}/upload{_SEND}?uploadType=media"
            reply = await self.http.post(url, headers=headers | {"Content-Type": "message/rfc822"}, content=data)
        if reply.status == 401:
            self._tokens.forget(token)
        return reply

    async def close(self) -> None:
        await self._tokens.close()
        await super().close()


def _refusal(reply: Reply, mail: Mail) -> Outcome:
    match reply.fields:
        case {"error": {"message": str(message), "errors": [{"reason": str(reason)}, *_]}}:
            pass
        case {"error": {"message": str(message)}}:
            reason = ""
        case _:
            message = reason = ""
    refusal = reply.outcome(_VERDICTS.get(reason, reply.usual_verdict), reason, message)
    if wait := _WAIT.search(message):
        return replace(refusal, retry_after=seconds_to_wait(wait[1]))
    return blame_addresses((), mail, refusal) if message.startswith(_BAD_ADDRESS) else refusal
