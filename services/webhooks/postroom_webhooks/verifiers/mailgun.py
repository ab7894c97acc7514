"""Mailgun signs a timestamp and a token, but not the event. So a token is good for the first event that brings it."""

import hashlib
import hmac
import json

from pydantic import BaseModel, Field, JsonValue, ValidationError

from postroom_webhooks.verifiers.verifier import (
    Post,
    UnverifiedError,
    Verified,
    check_fresh,
    check_match,
    epoch_seconds,
)


class _Signature(BaseModel):
    timestamp: str | int
    token: str
    signature: str
    # On a subaccount's events: made with the parent account's key.
    parent_signature: str | None = Field(default=None, alias="parent-signature")


class _Envelope(BaseModel):
    signature: _Signature
    event: JsonValue = Field(alias="event-data")


async def verify(post: Post) -> Verified:
    secrets = post.secrets()
    try:
        envelope = _Envelope.model_validate_json(post.body)
    except ValidationError:
        raise UnverifiedError("the body is not JSON with signature and event-data") from None
    claim = envelope.signature
    check_fresh(epoch_seconds(str(claim.timestamp)))
    signed = f"{claim.timestamp}{claim.token}".encode()
    check_match(
        [claim.signature.encode(), (claim.parent_signature or "").encode()],
        [hmac.digest(secret.encode(), signed, "sha256").hex().encode() for secret in secrets],
    )
    return Verified(claim.token.encode(), hashlib.sha256(json.dumps(envelope.event, sort_keys=True).encode()).digest())
