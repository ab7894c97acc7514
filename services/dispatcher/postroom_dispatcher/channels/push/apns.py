"""Apple's push service: HTTP/2 only, with a token that we sign ourselves."""

import time
from datetime import UTC, datetime

import httpx
from pydantic_core import to_json

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.notifications.accounts import PushApp
from postroom_core.notifications.channels import ChannelMessage
from postroom_core.runtime.credentials import Credentials
from postroom_dispatcher.channels.push.gateway import DeadToken, Gateway, Push, reply_code, reply_fields, retry_after
from postroom_dispatcher.channels.push.size_limit import fit
from postroom_dispatcher.channels.push.tokens import signed_token
from postroom_dispatcher.http.http2_client import Http2Client

# Apple refuses a token that is over an hour old, and one that is replaced within 20 minutes.
TOKEN_SECONDS = 40 * 60
_ABOUT_THE_APP = ("BadTopic", "MissingTopic", "TopicDisallowed")
_ABOUT_THE_PUSH = ("BadDeviceToken", "MissingDeviceToken", "BadExpirationDate", "BadCollapseId", "PayloadEmpty")
_ABOUT_THE_KEY = ("InvalidProviderToken", "ExpiredProviderToken", "MissingProviderToken")


def _body(message: ChannelMessage) -> dict[str, object]:
    about = {
        "id": message.id,
        "notification_id": message.notification_id,
        "topic": message.topic,
        "severity": message.severity,
        "url": message.url,
        "payload": message.payload,
    }
    alert = {"title": message.title, "body": message.body}
    return {
        "aps": {"alert": alert, "sound": "default", "thread-id": message.topic},
        "postroom": {name: value for name, value in about.items() if value},
    }


class Apns(Gateway):
    def __init__(self, app: PushApp, credentials: Credentials) -> None:
        super().__init__(app, credentials)
        self._client = Http2Client(app.base_url or f"https://api{'.sandbox' if app.sandbox else ''}.push.apple.com")
        self._token = ""
        self._renew_at = 0.0

    def _current_token(self, refused: str | None = None) -> str:
        if time.time() >= self._renew_at or self._token == refused:
            app, claims = self._app, {"iss": self._app.team_id, "iat": int(time.time())}
            pem = self._credentials.read(app.secret_env)
            self._token = signed_token("ES256", pem, app.key_id, claims, app.secret_env)
            self._renew_at = time.time() + TOKEN_SECONDS
        return self._token

    async def _exchange(self, push: Push) -> Outcome:
        reply = await self._post(push, token := self._current_token())
        match reply_fields(reply).get("reason"):
            case "ExpiredProviderToken":
                reply = await self._post(push, self._current_token(refused=token))
            case "IdleTimeout":
                self._client.retire_connection()
                reply = await self._post(push, token)
        return _outcome(reply)

    async def _post(self, push: Push, token: str) -> httpx.Response:
        headers = {
            "authorization": f"bearer {token}",
            "apns-topic": self._app.bundle_id or "",
            "apns-push-type": "alert",
            "apns-priority": "10",
            # After an unknown outcome, the repeat replaces the first copy on the screen.
            "apns-collapse-id": f"postroom-{push.message.id}",
        }
        if push.expires_at:
            headers["apns-expiration"] = str(int(push.expires_at.timestamp()))
        body = to_json(fit(push.message, _body))
        return await self._client.post(f"/3/device/{push.token}", headers, body)

    async def close(self) -> None:
        await self._client.aclose()


def _outcome(reply: httpx.Response) -> Outcome:
    status, fields = reply.status_code, reply_fields(reply)
    reason = fields.get("reason")
    code = reply_code(reply, reason)
    if status == 200:
        return Outcome(Verdict.ACCEPTED, code, provider_message_id=reply.headers.get("apns-id"))
    if status == 410 and reason in ("Unregistered", "ExpiredToken"):
        milliseconds = fields.get("timestamp")
        known = isinstance(milliseconds, int) and 0 < milliseconds < 2**43
        return DeadToken(
            Verdict.BAD_RECIPIENT,
            code,
            cause=Cause.DELIVERY,
            since=datetime.fromtimestamp(fields["timestamp"] / 1000, UTC) if known else None,
        )
    verdict, cause = _judge(status, reason)
    return Outcome(verdict, code, retry_after=retry_after(reply), cause=cause)


def _judge(status: int, reason: object) -> tuple[Verdict, Cause]:
    # TooManyRequests is about one device, so it must not hold the whole app as a throttle would.
    if reason == "TooManyRequests":
        return Verdict.TRANSIENT, Cause.DELIVERY
    if reason == "IdleTimeout":
        return Verdict.TRANSIENT, Cause.CONNECTION
    if status >= 500:
        return Verdict.TRANSIENT, Cause.ACCOUNT
    if status == 429:
        return Verdict.THROTTLED, Cause.ACCOUNT
    # BadDeviceToken also follows from a wrong `sandbox`, so it switches no device off.
    if status == 413 or reason in _ABOUT_THE_PUSH:
        return Verdict.PERMANENT, Cause.DELIVERY
    # DeviceTokenNotForTopic, for one, is a device of another app, or a wrong bundle id.
    if status == 400 and reason not in _ABOUT_THE_APP:
        return Verdict.PERMANENT, Cause.UNCLEAR
    return Verdict.ACCOUNT_FAULT, Cause.LOGIN if reason in _ABOUT_THE_KEY else Cause.ACCOUNT
