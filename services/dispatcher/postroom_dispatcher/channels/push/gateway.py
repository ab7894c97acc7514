"""The parts that APNs and FCM share: their base class, their signed tokens and their limit of 4 KB."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from cryptography.hazmat.primitives.asymmetric import ec, rsa
from pydantic_core import to_json

from postroom.commands import DEFAULT_TENANT
from postroom_core.accounts.adapter import Adapter
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.notifications.accounts import PushApp
from postroom_core.notifications.channels import ChannelMessage
from postroom_core.outbound.client import HttpClient, NoReplyError
from postroom_core.runtime.credentials import CredentialError
from postroom_dispatcher.channels.account_channel import PreparedMessage
from postroom_dispatcher.private_keys import read_private_key

MAX_BYTES = 4096
TITLE_LENGTH = 200
# A lock screen shows about this much. The payload is dropped before the body is cut any shorter.
READABLE_LENGTH = 200

Push = PreparedMessage[PushApp]
"""Its message's `address` is the device's token."""


@dataclass(frozen=True, slots=True)
class DeadToken(Outcome):
    since: datetime | None = None
    """The time at which the push service found the device's token invalid, if its reply gives one."""


class Gateway(Adapter[PushApp, Push]):
    _http: HttpClient

    async def send(self, push: Push) -> Outcome:
        try:
            return await self._send(push)
        except NoReplyError as error:
            unknown = error.outcome.verdict is Verdict.UNKNOWN
            return Outcome(Verdict.UNKNOWN, error.error_name, cause=Cause.UNCLEAR) if unknown else error.outcome

    @abstractmethod
    async def _send(self, push: Push) -> Outcome:
        """Sends the push within a bounded time. The reply's text is never kept, because it may quote the push."""

    def _sign_jwt(self, algorithm: Literal["ES256", "RS256"], pem: str, key_id: str | None, **claims: Any) -> str:
        # Imported here, so that a dispatcher without push apps does not load it.
        from joserfc import jwk, jwt

        key, header = read_private_key(pem), {"alg": algorithm} | ({"kid": key_id} if key_id else {})
        if algorithm == "ES256" and isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
            return jwt.encode(header, claims, jwk.ECKey.import_key(key))
        if algorithm == "RS256" and isinstance(key, rsa.RSAPrivateKey):
            return jwt.encode(header, claims, jwk.RSAKey.import_key(key))
        raise CredentialError(f"{self.account.secret_env} does not hold a private key for {algorithm} in PEM form")

    async def close(self) -> None:
        await self._http.close()


def collapse_id(push: Push) -> str:
    """If the push is repeated after an unknown outcome, this makes it replace the first copy on the screen."""
    return f"postroom-{push.message.id}"


def data_for_app(message: ChannelMessage) -> dict[str, object]:
    names = ("id", "notification_id", "topic", "severity", "url", "payload")
    data = {name: value for name in names if (value := getattr(message, name))}
    return data if message.tenant == DEFAULT_TENANT else data | {"tenant": message.tenant}


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: max(length - 1, 0)] + "…"


def fit_to_size(message: ChannelMessage, build: Callable[[ChannelMessage], dict[str, object]]) -> dict[str, object]:
    """Builds a push of at most 4 KB. It shortens the body, then drops the payload, then the URL, but never the ids."""

    def size(candidate: ChannelMessage, length: int) -> int:
        return len(to_json(build(replace(candidate, body=_cut(candidate.body, length)))))

    message = replace(message, title=_cut(message.title, TITLE_LENGTH))
    if size(message, READABLE_LENGTH) > MAX_BYTES:
        message = replace(message, payload={})
    if size(message, READABLE_LENGTH) > MAX_BYTES:
        message = replace(message, url=None)
    length = len(message.body)
    if size(message, length) > MAX_BYTES:
        length = bisect_right(range(min(length, MAX_BYTES)), MAX_BYTES, key=lambda length: size(message, length)) - 1
    return build(replace(message, body=_cut(message.body, length)))
