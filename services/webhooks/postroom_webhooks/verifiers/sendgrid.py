"""SendGrid signs the timestamp and the body with ECDSA on P-256."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key

from postroom_core.inbound.verifier import (
    VerificationError,
    VerifiedPost,
    Verifier,
    WebhookPost,
    check_timestamp,
    read_secrets,
)
from postroom_core.runtime.credentials import CredentialError, Credentials


def _public_key(text: str, variable: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_der_public_key(base64.b64decode(text)), ec.EllipticCurvePublicKey):
            return key
    raise CredentialError(f"{variable} must be the verification key as SendGrid shows it: base64, on one line")


def read_public_keys(credentials: Credentials, variable: str) -> list[ec.EllipticCurvePublicKey]:
    return [_public_key(secret, variable) for secret in read_secrets(credentials, variable)]


def recent_sendgrid_timestamp(headers: Mapping[str, str]) -> str:
    timestamp = headers.get("x-twilio-email-event-webhook-timestamp", "")
    check_timestamp(timestamp)
    return timestamp


def check_sendgrid_signature(
    headers: Mapping[str, str], body: bytes, keys: Sequence[ec.EllipticCurvePublicKey]
) -> None:
    # The body is hashed once for all keys and without a copy, since it may hold a whole mail.
    signed = hashlib.sha256(recent_sendgrid_timestamp(headers).encode())
    signed.update(body)
    for key in keys:
        with suppress(InvalidSignature, ValueError):
            signature = base64.b64decode(headers.get("x-twilio-email-event-webhook-signature", ""))
            key.verify(signature, signed.digest(), ec.ECDSA(Prehashed(SHA256())))
            return
    raise VerificationError("the signature is missing or wrong")


class SendGridVerifier(Verifier):
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        check_sendgrid_signature(post.headers, post.body, read_public_keys(post.credentials, post.secret_variable))
        return VerifiedPost()
