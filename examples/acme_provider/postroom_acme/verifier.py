"""Acme signs the timestamp and the body of each webhook post with HMAC-SHA256."""

import hmac

from postroom.plugins import VerifiedPost, Verifier, WebhookPost, check_signature, check_timestamp


class AcmeVerifier(Verifier):
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        timestamp = post.headers.get("acme-timestamp", "")
        check_timestamp(timestamp)
        signed = f"{timestamp}.".encode() + post.body
        expected = [hmac.digest(secret.encode(), signed, "sha256").hex().encode() for secret in post.secrets()]
        check_signature([post.headers.get("acme-signature", "").encode()], expected)
        # Acme's posts have no id, so a retry is recognised by its body.
        return VerifiedPost()
