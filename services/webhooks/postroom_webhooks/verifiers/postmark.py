"""Postmark signs nothing. It sends the user and password that are part of the webhook's URL."""

import base64
from collections.abc import Mapping, Sequence

from postroom_core.inbound.verifier import VerifiedPost, Verifier, WebhookPost, check_signature


def check_basic_auth(headers: Mapping[str, str], secrets: Sequence[str]) -> None:
    """A secret is `user:password`, or a password that goes with any user."""
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    try:
        login = base64.b64decode(encoded.strip(), validate=True) if scheme.lower() == "basic" else b""
    except ValueError:
        login = b""
    check_signature([login, login.partition(b":")[2]], [secret.encode() for secret in secrets], "password")


class PostmarkVerifier(Verifier):
    async def verify(self, post: WebhookPost) -> VerifiedPost:
        check_basic_auth(post.headers, post.secrets())
        # The body serves as the id, because several kinds of event have none and the trace header may be missing.
        return VerifiedPost()
