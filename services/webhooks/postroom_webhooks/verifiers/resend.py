"""Resend signs as Standard Webhooks does, under Svix's header names."""

from postroom_core.events.signing import read_keys, sign
from postroom_core.inbound.verifier import (
    CLOCK_SKEW_SECONDS,
    VerifiedPost,
    Verifier,
    WebhookPost,
    check_signature,
    check_timestamp,
)


class ResendVerifier(Verifier):
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        keys = read_keys(post.credentials, post.secret_variable)
        post_id, timestamp = post.headers.get("svix-id", ""), post.headers.get("svix-timestamp", "")
        # Resend gives each retry a new timestamp, so the window can be short.
        check_timestamp(timestamp, CLOCK_SKEW_SECONDS)
        check_signature(
            post.headers.get("svix-signature", "").encode().split(),
            [sign(key, post_id, timestamp, post.body).encode() for key in keys],
        )
        return VerifiedPost(post_id.encode())
