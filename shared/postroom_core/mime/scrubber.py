"""Removes addresses and secrets from a provider's reply, so that it can be stored and logged."""

import re
from collections.abc import Iterable

from postroom.addresses import mask_address, one_line

MAX_LENGTH = 500

_IN_LOCAL_PART = r'[^\s<>()\[\],;:"@]'
# The look-behind makes the search try each run of characters only once, which keeps it linear.
_LOCAL_PART = re.compile(rf"""(?<!{_IN_LOCAL_PART})(['`]?)({_IN_LOCAL_PART}++)@|("(?:[^"\\]|\\.){{1,64}}+")@""")


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    # The longest secret goes first, because one secret may contain another.
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Returns one line of at most 500 characters, with addresses masked and `secrets` removed."""
    # The text is shortened last, because half of an address or a secret would no longer be recognised.
    text = one_line(without_secrets(text, secrets)).replace("%40", "@")
    text = " ".join(_LOCAL_PART.sub(_mask, text).split())
    return text if len(text) <= MAX_LENGTH else text[: MAX_LENGTH - 1] + "…"


def _mask(found: re.Match[str]) -> str:
    return (found[1] or "") + mask_address(f"{found[2] or found[3]}@")
