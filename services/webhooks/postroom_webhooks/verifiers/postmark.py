"""Postmark signs nothing. It sends the user and password that are part of the webhook's URL."""

import base64

from postroom_webhooks.verifiers.verifier import Post, Verified, check_match


async def verify(post: Post) -> Verified:
    """A secret is `user:password`, or a password that goes with any user."""
    secrets = post.secrets()
    scheme, _, encoded = post.headers.get("authorization", "").partition(" ")
    try:
        login = base64.b64decode(encoded.strip(), validate=True) if scheme.lower() == "basic" else b""
    except ValueError:
        login = b""
    check_match([login, login.partition(b":")[2]], [secret.encode() for secret in secrets], "password")
    # Several kinds of event have no id, and the trace header is not always there.
    return Verified(post.body)
