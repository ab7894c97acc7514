"""Mailgun signs a timestamp and a token, but not the event. So a token is good for the first event that brings it."""

import hashlib
import hmac
import json
from typing import Annotated

from pydantic import BaseModel, Field

from postroom_webhooks.verifiers.verifier import (
    Post,
    UnverifiedError,
    Verified,
    check_fresh,
    check_match,
    epoch_seconds,
)

_Word = Annotated[str, Field(pattern=r"^[!-~]{0,200}$")]


class _Signature(BaseModel):
    timestamp: _Word | int
    token: _Word
    signature: _Word
    # On a subaccount's events: made with the parent account's key.
    parent_signature: _Word | None = Field(default=None, alias="parent-signature")


class _Envelope(BaseModel):
    signature: _Signature
    event: dict[str, object] = Field(alias="event-data")


async def verify(post: Post) -> Verified:
    secrets = post.secrets()
    try:
        # Not pydantic's parser, which would refuse the whole event for half an emoji in a subject that was cut short.
        envelope = _Envelope.model_validate(json.loads(post.body.decode(errors="replace")))
        event = json.dumps(envelope.event, sort_keys=True)
    except (ValueError, RecursionError):
        raise UnverifiedError("the body is not JSON with signature and event-data") from None
    claim = envelope.signature
    check_fresh(epoch_seconds(str(claim.timestamp)))
    signed = f"{claim.timestamp}{claim.token}".encode()
    check_match(
        [claim.signature.encode(), (claim.parent_signature or "").encode()],
        [hmac.digest(secret.encode(), signed, "sha256").hex().encode() for secret in secrets],
    )
    return Verified(claim.token.encode(), hashlib.sha256(event.encode()).digest())
