"""A provider's words, made fit to store."""

import re
from collections.abc import Iterable

from postroom_core.runtime.addresses import mask_address, one_line

MAX_LENGTH = 500

_IN_LOCAL_PART = r'[^\s<>()\[\],;:"@]'
# The look-behind lets a run of characters be tried once only, which keeps the search linear.
_LOCAL_PART = re.compile(rf"""(?<!{_IN_LOCAL_PART})(['`]?)({_IN_LOCAL_PART}++)@|("(?:[^"\\]|\\.){{1,64}}+")@""")


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    # Longest first, since one secret may hold another.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """One line of at most 500 characters, with addresses masked and `secrets` removed."""
    # The cut comes last: half of an address or of a secret would no longer be recognised.
    text = one_line(without_secrets(text, secrets)).replace("%40", "@")
    text = " ".join(_LOCAL_PART.sub(_mask, text).split())
    return text if len(text) <= MAX_LENGTH else text[: MAX_LENGTH - 1] + "…"


def _mask(found: re.Match[str]) -> str:
    return (found[1] or "") + mask_address(f"{found[2] or found[3]}@")
