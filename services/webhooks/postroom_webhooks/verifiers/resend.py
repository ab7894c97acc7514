"""Resend signs as Standard Webhooks does, under Svix's header names."""

from collections.abc import Mapping, Sequence

from postroom_core.events.signing import read_keys, sign
from postroom_core.inbound.verifier import (
    CLOCK_SKEW_SECONDS,
    VerifiedPost,
    Verifier,
    WebhookPost,
    check_signature,
    check_timestamp,
)


def recent_svix_timestamp(headers: Mapping[str, str]) -> str:
    timestamp = headers.get("svix-timestamp", "")
    # Resend gives each retry a new timestamp, so the window can be short.
    check_timestamp(timestamp, CLOCK_SKEW_SECONDS)
    return timestamp


def check_svix_signature(headers: Mapping[str, str], body: bytes, keys: Sequence[bytes]) -> None:
    post_id, timestamp = headers.get("svix-id", ""), recent_svix_timestamp(headers)
    check_signature(
        headers.get("svix-signature", "").encode().split(),
        [sign(key, post_id, timestamp, body).encode() for key in keys],
    )


class ResendVerifier(Verifier):
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        check_svix_signature(post.headers, post.body, read_keys(post.credentials, post.secret_variable))
        return VerifiedPost(post.headers.get("svix-id", "").encode())
