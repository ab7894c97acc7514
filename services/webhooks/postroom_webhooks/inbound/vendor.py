"""The interface of a vendor's hook for received mail, and what the vendors' modules share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar

import httpx

from postroom.errors import PostroomError
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES, Checks
from postroom_core.inbound.json_fields import MAX_ITEMS, JsonFields
from postroom_core.inbound.sources.source import Source
from postroom_core.inbound.statuses import InboundReason
from postroom_core.inbound.verifier import read_secrets
from postroom_core.runtime.json_limits import has_more_values_than
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.worker import WORKERS
from postroom_webhooks.held_bytes import BodyReader
from postroom_webhooks.verifiers.postmark import check_basic_auth

S = TypeVar("S", bound=Source)
T = TypeVar("T")

# Postmark takes 35 MB of files, and may post them twice in base64.
MAX_POST_BYTES = 100 * 1024 * 1024
# This is the limit for a vendor whose posts hold no large mail. SNS takes messages of 256 KiB.
MAX_NOTICE_BYTES = 1024 * 1024
# A post up to this size is read on the event loop, and never waits for room.
SMALL_POST_BYTES = 256 * 1024
PARSE_SECONDS = 30

# Python keeps bytes that are not UTF-8 as the surrogates from U+DC80 to U+DCFF. Any other is half a character.
_HALF_CHARACTER = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_RESULTS = {"pass", "fail", "softfail", "neutral", "none", "temperror", "permerror"}


class NoMailError(PostroomError):
    """A genuine post does not lead to its mail. It gets a 503, so the vendor retries while the cause is put right."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PostedMail:
    id: bytes
    """It stays the same when the vendor retries the post."""
    raw: bytes = field(repr=False)
    recipients: Sequence[str] = ()
    sender: str | None = None
    checks: Checks = field(default_factory=Checks)
    problem: InboundReason | None = None
    content_hash: bytes | None = None
    advice: str | None = None
    """Why this is not the mail as it was sent, and which setting would change that. It is logged."""

    def within_limit(self) -> Self:
        if len(self.raw) <= MAX_MAIL_BYTES:
            return self
        return replace(self, raw=self.raw[:MAX_MAIL_BYTES], problem=InboundReason.TOO_LARGE)


@dataclass(frozen=True, slots=True)
class InboundPost(Generic[S]):
    """A request to a source's URL. Anybody may have sent it."""

    source: S
    headers: Mapping[str, str]
    body: bytes
    downloads: BodyReader
    """What is downloaded through this counts as held until the mail is stored."""


class InboundVendor(ABC, Generic[S]):
    """Each webhooks process makes one for all sources of a kind."""

    max_post_bytes = MAX_POST_BYTES

    def __init__(self, runtime: Runtime, http: httpx.AsyncClient) -> None:
        self.runtime = runtime
        self.http = http

    def check_headers(self, source: S, headers: Mapping[str, str]) -> bool:
        """Refuses what it can before the body is read. Returns whether a password has already proved the sender."""
        return False

    @abstractmethod
    async def receive(self, post: InboundPost[S]) -> PostedMail | None:
        """Raises `VerificationError` for a forged post. Returns None for a genuine one that is not about a mail."""

    def check_password(self, variable: str | None, headers: Mapping[str, str]) -> bool:
        """Returns whether the source has a password, and raises if the post lacks it."""
        if variable:
            check_basic_auth(headers, read_secrets(self.runtime.credentials, variable))
        return bool(variable)


async def parse(size: int, function: Callable[..., T], *arguments: object) -> T:
    """Large input goes to a worker process, one post at a time. A thread would hold the interpreter's lock too long."""
    if size <= SMALL_POST_BYTES:
        return function(*arguments)
    async with WORKERS.lease("inbound_post") as worker:
        return await worker.run(PARSE_SECONDS, function, *arguments)


def result_of(verdict: str) -> str | None:
    """Returns the result of a check in the words of RFC 8601, if it is one of them."""
    return word if (word := verdict.strip().lower()) in _RESULTS else None


def read_json(document: bytes) -> JsonFields:
    """Unlike `JsonFields.parse`, this keeps the bytes that are not UTF-8, which `bytes_of` gives back."""
    # With no more values than this in all, no list in it is too long for `JsonFields`.
    if has_more_values_than(MAX_ITEMS, document):
        raise NoMailError(f"the vendor's JSON has more than {MAX_ITEMS:,} values")
    try:
        return JsonFields(json.loads(document.decode(errors="surrogateescape"), strict=False))
    except (ValueError, RecursionError):
        raise NoMailError("the vendor's JSON cannot be read") from None


def bytes_of(value: JsonFields) -> bytes:
    try:
        return value.raw_text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return _HALF_CHARACTER.sub("\ufffd", value.raw_text).encode(errors="surrogateescape")


def text_of(value: JsonFields) -> str:
    return bytes_of(value).decode(errors="replace")
