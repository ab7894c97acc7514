"""Makes Standard Webhooks signatures, both to sign Postroom's posts and to check Resend's."""

import base64
from datetime import UTC, datetime

from standardwebhooks import Webhook

from postroom_core.runtime.credentials import CredentialError, Credentials


def read_keys(credentials: Credentials, variable: str) -> list[bytes]:
    """The variable holds one secret, or two separated by a comma during a rotation."""
    secrets = [secret.strip().removeprefix("whsec_") for secret in credentials.read(variable).split(",")]
    try:
        # The library would skip characters that are not base64, and so sign with a mistyped secret.
        keys = [base64.b64decode(secret + "=" * (-len(secret) % 4), validate=True) for secret in secrets if secret]
    except ValueError:
        keys = []
    if not keys or not all(keys):
        raise CredentialError(f"{variable} must be whsec_ and base64, as from `echo whsec_$(openssl rand -base64 32)`")
    return keys


def sign(key: bytes, webhook_id: str, timestamp: str, body: bytes) -> str:
    return Webhook(key).sign(webhook_id, datetime.fromtimestamp(int(timestamp), UTC), body)
