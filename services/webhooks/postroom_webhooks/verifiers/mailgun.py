"""Mailgun signs a timestamp and a token, but not the event. A token is therefore accepted with only one event."""

import hashlib
import hmac
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from postroom_core.inbound.verifier import (
    VerificationError,
    VerifiedPost,
    Verifier,
    WebhookPost,
    check_signature,
    check_timestamp,
)
from postroom_core.runtime.json_limits import has_more_values_than

_SIGNATURE = re.compile(rb'"signature"\s*+:\s*+(\{[^{}]{0,2000}+\})')
_MAX_CANDIDATES = 8
_TAIL_BYTES = 2048
# An event has about a hundred values. One with more than this is stored, but its retry must match byte for byte.
_MAX_PARSED_VALUES = 20_000
_MALFORMED = "the body is not JSON with signature and event-data"

_AsciiWord = Annotated[str, Field(pattern=r"^[!-~]{0,200}$")]


class _Signature(BaseModel):
    timestamp: _AsciiWord | int
    token: _AsciiWord
    signature: _AsciiWord
    # A subaccount's events also carry a signature made with the parent account's key.
    parent_signature: _AsciiWord | None = Field(default=None, alias="parent-signature")


def check_mailgun_signature(timestamp: str, token: str, signatures: Sequence[str], secrets: Sequence[str]) -> None:
    check_timestamp(timestamp)
    signed = f"{timestamp}{token}".encode()
    check_signature(
        [signature.encode() for signature in signatures],
        [hmac.digest(secret.encode(), signed, "sha256").hex().encode() for secret in secrets],
    )


class MailgunVerifier(Verifier):
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        secrets = post.secrets()
        refusal = VerificationError(_MALFORMED)
        for candidate in _find_signatures(post.body):
            signatures = [candidate.signature, candidate.parent_signature or ""]
            try:
                check_mailgun_signature(str(candidate.timestamp), candidate.token, signatures, secrets)
            except VerificationError as error:
                refusal = error
            else:
                return VerifiedPost(candidate.token.encode(), _content_hash(post.body))
        raise refusal


def _find_signatures(body: bytes) -> Iterator[_Signature]:
    """Finds the signature objects without parsing the whole body, which anybody may have sent.

    Fields inside the event may also be called "signature", so it yields the first few matches and those at the end.
    """
    last = _SIGNATURE.finditer(body, max(0, len(body) - _TAIL_BYTES))
    for found in chain(islice(_SIGNATURE.finditer(body), _MAX_CANDIDATES), last):
        with suppress(ValidationError):
            yield _Signature.model_validate_json(found[1])


def _content_hash(body: bytes) -> bytes:
    if has_more_values_than(_MAX_PARSED_VALUES, body):
        return hashlib.sha256(body).digest()
    with suppress(ValueError, RecursionError):
        # Pydantic's JSON parser would refuse the whole event if a truncated subject ends in half an emoji.
        match json.loads(body.decode(errors="replace")):
            case {"event-data": dict(event)}:
                return hashlib.sha256(json.dumps(event, sort_keys=True).encode()).digest()
    raise VerificationError(_MALFORMED)
