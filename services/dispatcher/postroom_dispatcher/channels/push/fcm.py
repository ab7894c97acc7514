"""Firebase Cloud Messaging, version 1, with a service account."""

import asyncio
import time
from typing import Annotated

import httpx
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from postroom.wire.tls import https_context
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.notifications.accounts import PushApp
from postroom_core.notifications.channels import ChannelMessage
from postroom_core.runtime.credentials import CredentialError, Credentials
from postroom_dispatcher.channels.push.gateway import (
    CONNECT_SECONDS,
    DeadToken,
    Gateway,
    Push,
    no_connection,
    reply_code,
    reply_fields,
    retry_after,
)
from postroom_dispatcher.channels.push.size_limit import fit
from postroom_dispatcher.channels.push.tokens import signed_token

SCOPE = "https://www.googleapis.com/auth/firebase.messaging"
ERROR_TYPE = "type.googleapis.com/google.firebase.fcm.v1.FcmError"
GRANT_SECONDS = 3600
LONGEST_LIFETIME_SECONDS = 28 * 86400
SEND_SECONDS = 30
# A firewall may forget an idle connection without a word, and a push that is written to it has an unknown outcome.
IDLE_SECONDS = 30
# QUOTA_EXCEEDED is one device's limit or the project's. This many users with no success between mean the project's.
USERS_OVER_QUOTA = 5


class _ServiceAccount(BaseModel):
    project_id: Annotated[str, Field(pattern=r"^[\w.:-]+$")]
    client_email: str
    private_key: str
    private_key_id: str | None = None
    token_uri: str = "https://oauth2.googleapis.com/token"


class _Grant(BaseModel):
    access_token: str
    expires_in: int = GRANT_SECONDS


class _Error(BaseModel):
    status: str | None = None
    details: list[dict[str, object]] = []


def _body(message: ChannelMessage) -> dict[str, object]:
    data = {
        "id": message.id,
        "notification_id": message.notification_id,
        "topic": message.topic,
        "severity": message.severity,
        "url": message.url,
        # FCM's data holds only strings.
        "payload": message.payload and to_json(message.payload).decode(),
    }
    return {
        "notification": {"title": message.title, "body": message.body},
        "data": {name: value for name, value in data.items() if value},
    }


class Fcm(Gateway):
    def __init__(self, app: PushApp, credentials: Credentials) -> None:
        super().__init__(app, credentials)
        try:
            self._account = _ServiceAccount.model_validate_json(credentials.read(app.secret_env))
        except ValidationError:
            raise CredentialError(f"{app.secret_env} must hold the JSON of a Google service account") from None
        base_url = app.base_url or "https://fcm.googleapis.com"
        self._url = f"{base_url}/v1/projects/{self._account.project_id}/messages:send"
        self._token = ""
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()
        self._users_over_quota: set[str] = set()
        # HTTP/1.1, because only there does httpx notice a closed connection before it writes a request to it.
        self._client = httpx.AsyncClient(
            verify=https_context(),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS),
        )

    async def _current_token(self, refused: str | None = None) -> str | Outcome:
        async with asyncio.timeout(CONNECT_SECONDS), self._renewing:
            if time.time() < self._renew_at and self._token != refused:
                return self._token
            account, now = self._account, int(time.time())
            claims = {"iss": account.client_email, "aud": account.token_uri, "scope": SCOPE}
            times = {"iat": now, "exp": now + GRANT_SECONDS}
            jwt = signed_token(
                "RS256", account.private_key, account.private_key_id, claims | times, self._app.secret_env
            )
            form = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": jwt}
            reply = await self._client.post(account.token_uri, data=form)
            try:
                grant = _Grant.model_validate_json(reply.content)
            except ValidationError:
                return _no_grant(reply)
            self._token, self._renew_at = grant.access_token, now + grant.expires_in * 0.9
            return self._token

    async def _exchange(self, push: Push, refused: str | None = None) -> Outcome:
        try:
            token = await self._current_token(refused)
        except (httpx.HTTPError, TimeoutError) as error:
            # Whatever became of the request for a token, the push has not left.
            return no_connection(error)
        if isinstance(token, Outcome):
            return token
        # After an unknown outcome, the repeat replaces the first copy on the screen.
        tag = f"postroom-{push.message.id}"
        android: dict[str, object] = {"notification": {"tag": tag}}
        apns = {"apns-collapse-id": tag}
        if push.expires_at:
            lifetime = int((push.expires_at - push.loaded_at).total_seconds())
            android["ttl"] = f"{min(max(lifetime, 0), LONGEST_LIFETIME_SECONDS)}s"
            apns["apns-expiration"] = str(int(push.expires_at.timestamp()))
        message = fit(push.message, _body) | {"token": push.token, "android": android, "apns": {"headers": apns}}
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        async with asyncio.timeout(SEND_SECONDS):
            reply = await self._client.post(self._url, headers=headers, content=to_json({"message": message}))
        if reply.status_code == 401 and refused is None and _reason(reply) != "THIRD_PARTY_AUTH_ERROR":
            return await self._exchange(push, refused=token)
        if reply.status_code == 200:
            self._users_over_quota.clear()
        elif _reason(reply) == "QUOTA_EXCEEDED" and len(self._users_over_quota) < USERS_OVER_QUOTA:
            self._users_over_quota.add(push.message.user_id)
        return _outcome(reply, project_over_quota=len(self._users_over_quota) >= USERS_OVER_QUOTA)

    async def close(self) -> None:
        await self._client.aclose()


def _no_grant(reply: httpx.Response) -> Outcome:
    if reply.status_code >= 500:
        verdict, cause = Verdict.TRANSIENT, Cause.ACCOUNT
    elif reply.status_code == 429:
        verdict, cause = Verdict.THROTTLED, Cause.ACCOUNT
    else:
        verdict, cause = Verdict.ACCOUNT_FAULT, Cause.LOGIN
    code = reply_code(reply, reply_fields(reply).get("error"))
    return Outcome(verdict, code, "no access token was granted", retry_after=retry_after(reply), cause=cause)


def _reason(reply: httpx.Response) -> object:
    try:
        error = _Error.model_validate(reply_fields(reply).get("error"))
    except ValidationError:
        return None
    return next((one.get("errorCode") for one in error.details if one.get("@type") == ERROR_TYPE), error.status)


def _outcome(reply: httpx.Response, *, project_over_quota: bool) -> Outcome:
    status, reason = reply.status_code, _reason(reply)
    code = reply_code(reply, reason)
    if status == 200:
        name = reply_fields(reply).get("name")
        return Outcome(Verdict.ACCEPTED, code, provider_message_id=name if isinstance(name, str) else None)
    if reason == "UNREGISTERED":
        return DeadToken(Verdict.BAD_RECIPIENT, code, cause=Cause.DELIVERY)
    verdict, cause = _judge(status, reason, project_over_quota)
    return Outcome(verdict, code, retry_after=retry_after(reply), cause=cause)


def _judge(status: int, reason: object, project_over_quota: bool) -> tuple[Verdict, Cause]:
    # THIRD_PARTY_AUTH_ERROR is about the project's key for Apple or the web, which Android devices do not need.
    if reason == "THIRD_PARTY_AUTH_ERROR" or (reason == "QUOTA_EXCEEDED" and not project_over_quota):
        return Verdict.TRANSIENT, Cause.DELIVERY
    if status == 429 or status >= 500:
        return Verdict.THROTTLED if status == 429 else Verdict.TRANSIENT, Cause.ACCOUNT
    # A single token from another project gets this, and so does every token if the service account is the wrong one.
    if reason == "SENDER_ID_MISMATCH":
        return Verdict.PERMANENT, Cause.UNCLEAR
    if status in (400, 413):
        return Verdict.PERMANENT, Cause.DELIVERY if status == 413 or reason == "INVALID_ARGUMENT" else Cause.UNCLEAR
    return Verdict.ACCOUNT_FAULT, Cause.LOGIN if status == 401 else Cause.ACCOUNT
