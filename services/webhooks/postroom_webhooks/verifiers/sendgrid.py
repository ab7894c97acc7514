"""SendGrid signs the timestamp and the body with ECDSA on P-256."""

import base64
from contextlib import suppress

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key

from postroom_core.inbound.verifier import VerificationError, VerifiedPost, Verifier, WebhookPost, check_timestamp
from postroom_core.runtime.credentials import CredentialError


def _public_key(text: str, variable: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if isinstance(key := load_der_public_key(base64.b64decode(text)), ec.EllipticCurvePublicKey):
            return key
    raise CredentialError(f"{variable} must be the verification key as SendGrid shows it: base64, on one line")


class SendGridVerifier(Verifier):
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        keys = [_public_key(secret, post.secret_variable) for secret in post.secrets()]
        timestamp = post.headers.get("x-twilio-email-event-webhook-timestamp", "")
        check_timestamp(timestamp)
        for key in keys:
            with suppress(InvalidSignature, ValueError):
                signature = base64.b64decode(post.headers.get("x-twilio-email-event-webhook-signature", ""))
                key.verify(signature, timestamp.encode() + post.body, ec.ECDSA(SHA256()))
                return VerifiedPost()
        raise VerificationError("the signature is missing or wrong")
