"""Mailgun signs a timestamp and a token, but not the event. So a token is good for the first event that brings it."""

import hashlib
import hmac
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from postroom_core.runtime.json_limits import has_more_values_than
from postroom_webhooks.verifiers.verifier import (
    Post,
    UnverifiedError,
    Verified,
    check_fresh,
    check_match,
    epoch_seconds,
)

_SIGNATURE = re.compile(rb'"signature"\s*+:\s*+(\{[^{}]{0,2000}+\})')
_MAX_CLAIMS = 8
_TAIL_BYTES = 2048
# An event has about a hundred. One with more than this is still stored, but a repeat must be the same byte for byte.
_MAX_PARSED_VALUES = 20_000
_MALFORMED = "the body is not JSON with signature and event-data"

_Word = Annotated[str, Field(pattern=r"^[!-~]{0,200}$")]


class _Signature(BaseModel):
    timestamp: _Word | int
    token: _Word
    signature: _Word
    # On a subaccount's events: made with the parent account's key.
    parent_signature: _Word | None = Field(default=None, alias="parent-signature")


class _Envelope(BaseModel):
    event: dict[str, object] = Field(alias="event-data")


async def verify(post: Post) -> Verified:
    secrets = post.secrets()
    refusal = UnverifiedError(_MALFORMED)
    for claim in _claims(post.body):
        signed = f"{claim.timestamp}{claim.token}".encode()
        try:
            check_fresh(epoch_seconds(str(claim.timestamp)))
            check_match(
                [claim.signature.encode(), (claim.parent_signature or "").encode()],
                [hmac.digest(secret.encode(), signed, "sha256").hex().encode() for secret in secrets],
            )
        except UnverifiedError as error:
            refusal = error
        else:
            return Verified(claim.token.encode(), _content_hash(post.body))
    raise refusal


def _claims(body: bytes) -> Iterator[_Signature]:
    """Found without parsing the event, which a stranger may have sent.

    Fields of the event may share the name, so the first few are tried, and those at the very end.
    """
    last = _SIGNATURE.finditer(body, max(0, len(body) - _TAIL_BYTES))
    for found in chain(islice(_SIGNATURE.finditer(body), _MAX_CLAIMS), last):
        with suppress(ValidationError):
            yield _Signature.model_validate_json(found[1])


def _content_hash(body: bytes) -> bytes:
    if has_more_values_than(_MAX_PARSED_VALUES, body):
        return hashlib.sha256(body).digest()
    try:
        # Not pydantic's parser, which would refuse the whole event for half an emoji in a subject that was cut short.
        envelope = _Envelope.model_validate(json.loads(body.decode(errors="replace")))
        return hashlib.sha256(json.dumps(envelope.event, sort_keys=True).encode()).digest()
    except (ValueError, RecursionError):
        raise UnverifiedError(_MALFORMED) from None
