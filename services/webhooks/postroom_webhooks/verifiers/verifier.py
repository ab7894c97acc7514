"""What verifiers share."""

import hmac
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass

from postroom.errors import PostroomError
from postroom_core.email.provider import Provider
from postroom_core.runtime.credentials import CredentialError, Credentials

CLOCK_SKEW_SECONDS = 300
# Most providers repeat a post with its first timestamp, for up to a day. A shorter window would lose those.
RETRY_WINDOW_SECONDS = 72 * 3600


class UnverifiedError(PostroomError):
    """The post is not provably the provider's, and repeating it will not help. Any other error is our own fault."""


@dataclass(frozen=True, slots=True)
class Post:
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
        """One, or two during a rotation."""
        parts = [part.strip() for part in self.credentials.read(self.secret_variable).split(",")]
        if not any(parts):
            raise CredentialError(f"{self.secret_variable} is not set")
        return [part for part in parts if part]


@dataclass(frozen=True, slots=True)
class Verified:
    post_id: bytes
    """The same when the provider repeats the post."""
    content_hash: bytes | None = None
    """Only where the signature does not cover the content."""


Verifier = Callable[[Post], Awaitable[Verified]]


def check_match(given: Iterable[bytes], expected: Iterable[bytes], what: str = "signature") -> None:
    given = list(given)
    if not sum(hmac.compare_digest(theirs, ours) for ours in expected for theirs in given):
        raise UnverifiedError(f"the {what} is missing or wrong")


def epoch_seconds(timestamp: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", timestamp):
        raise UnverifiedError("the timestamp is missing or not a number")
    return int(timestamp)


def check_fresh(signed_at: float, window_seconds: float = RETRY_WINDOW_SECONDS) -> None:
    if not -CLOCK_SKEW_SECONDS <= time.time() - signed_at <= window_seconds:
        raise UnverifiedError("the timestamp is too old, or in the future")
