"""The interface through which a kind of provider proves that a webhook post is its own, and the usual checks."""

import hmac
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from postroom.errors import PostroomError
from postroom_core.email.provider import Provider
from postroom_core.runtime.credentials import CredentialError, Credentials
from postroom_core.runtime.entry_points import EntryPointGroup

if TYPE_CHECKING:
    import httpx

CLOCK_SKEW_SECONDS = 300
# Most providers retry a post with its first timestamp, for up to a day. A shorter window would lose those posts.
RETRY_WINDOW_SECONDS = 72 * 3600


class VerificationError(PostroomError):
    """The post cannot be shown to come from the provider. The message is logged, and sent back with a 401."""


@dataclass(frozen=True, slots=True)
class WebhookPost:
    """A request to a provider's webhook URL. Anybody may have sent it."""

    provider: Provider
    credentials: Credentials
    headers: Mapping[str, str]
    body: bytes

    @property
    def secret_variable(self) -> str:
        if self.provider.webhook_secret_env is None:
            raise CredentialError(f"provider {self.provider.name} has no webhook_secret_env")
        return self.provider.webhook_secret_env

    def secrets(self) -> list[str]:
        """Returns the provider's webhook secret, or both the new and the old one during a rotation."""
        return read_secrets(self.credentials, self.secret_variable)


def read_secrets(credentials: Credentials, variable: str) -> list[str]:
    parts = [part.strip() for part in credentials.read(variable).split(",")]
    if not any(parts):
        raise CredentialError(f"{variable} is not set")
    return [part for part in parts if part]


@dataclass(frozen=True, slots=True)
class VerifiedPost:
    post_id: bytes = b""
    """Stays the same when the provider retries the post, which is then stored once. If empty, the body is the id."""
    content_hash: bytes | None = None
    """Needed if the signature covers the id but not the body. A known id with other content is then refused."""


class Verifier(ABC):
    """Each webhooks process makes one verifier for all providers of a kind."""

    def __init__(self, http: "httpx.AsyncClient") -> None:
        self.http = http
        """A shared client, for a vendor whose public keys must be fetched."""

    @abstractmethod
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        """Raises `VerificationError` for a forged post. Any other exception gets a 503, so that the vendor retries."""


VERIFIERS = EntryPointGroup[Verifier]("postroom.verifiers")


def check_signature(given: Iterable[bytes], expected: Iterable[bytes], noun: str = "signature") -> None:
    """Raises `VerificationError` unless a given value equals an expected one. It compares in constant time."""
    given = list(given)
    if not sum(hmac.compare_digest(theirs, ours) for ours in expected for theirs in given):
        raise VerificationError(f"the {noun} is missing or wrong")


def check_timestamp(epoch_seconds: str, max_age_seconds: float = RETRY_WINDOW_SECONDS) -> None:
    """Raises `VerificationError` unless the signed timestamp is recent. This limits how long a post can be replayed."""
    if not re.fullmatch(r"[0-9]{1,12}", epoch_seconds):
        raise VerificationError("the timestamp is missing or not a number")
    if not -CLOCK_SKEW_SECONDS <= time.time() - int(epoch_seconds) <= max_age_seconds:
        raise VerificationError("the timestamp is too old, or in the future")
