"""Resend signs as Standard Webhooks does, under Svix's header names."""

from postroom_core.events.signing import read_keys, sign
from postroom_webhooks.verifiers.verifier import (
    CLOCK_SKEW_SECONDS,
    Post,
    Verified,
    check_fresh,
    check_match,
    epoch_seconds,
)


async def verify(post: Post) -> Verified:
    keys = read_keys(post.credentials, post.secret_variable)
    post_id, timestamp = post.headers.get("svix-id", ""), post.headers.get("svix-timestamp", "")
    # Every attempt is stamped anew, so the window can be short.
    check_fresh(epoch_seconds(timestamp), CLOCK_SKEW_SECONDS)
    check_match(
        post.headers.get("svix-signature", "").encode().split(),
        [sign(key, post_id, timestamp, post.body).encode() for key in keys],
    )
    return Verified(post_id.encode())
