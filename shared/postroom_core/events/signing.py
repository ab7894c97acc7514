"""The signature of Standard Webhooks, which Postroom's own posts carry, and Resend's."""

import base64
import hmac

from postroom_core.runtime.credentials import CredentialError, Credentials


def read_keys(credentials: Credentials, variable: str) -> list[bytes]:
    """The variable holds one secret, or two with a comma between during a rotation."""
    secrets = [secret.strip().removeprefix("whsec_") for secret in credentials.read(variable).split(",")]
    try:
        keys = [base64.b64decode(secret + "=" * (-len(secret) % 4), validate=True) for secret in secrets if secret]
    except ValueError:
        keys = []
    if not keys or not all(keys):
        raise CredentialError(f"{variable} must be whsec_ and base64, as from `echo whsec_$(openssl rand -base64 32)`")
    return keys


def sign(key: bytes, webhook_id: str, timestamp: str, body: bytes) -> str:
    signed = f"{webhook_id}.{timestamp}.".encode() + body
    return "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
