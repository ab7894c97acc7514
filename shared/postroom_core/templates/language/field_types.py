"""Validates the text and the URLs in brands, templates and values."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

MAX_URL_LENGTH = 8192
LINK_RULE = "must be a URL that starts with https://, http://, mailto: or tel:, without spaces"
IMAGE_RULE = "must be a URL that starts with https://, http:// or cid:, without spaces"

_URL_CHARACTER = r"[^\s\x00-\x1f\x7f-\x9f]"
_WEB = rf"https?://(?![/\\?#]){_URL_CHARACTER}+"
_LINK = re.compile(rf"{_WEB}|(?:mailto|tel):{_URL_CHARACTER}+", re.IGNORECASE)
_IMAGE = re.compile(rf"{_WEB}|cid:{_URL_CHARACTER}+", re.IGNORECASE)
# PostgreSQL cannot store a NUL or a lone surrogate, and the two noncharacters are reserved for placeholders.
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff\ufdd0\ufdd1]")


def is_link(url: str) -> bool:
    return len(url) <= MAX_URL_LENGTH and _LINK.fullmatch(url) is not None


def is_image(url: str) -> bool:
    return len(url) <= MAX_URL_LENGTH and _IMAGE.fullmatch(url) is not None


def storable(text: str) -> str:
    """Refuses characters that cannot be stored, and turns every line ending into LF."""
    if found := _UNSTORABLE.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ValueError(f"holds U+{ord(found[0]):04X} on line {line}, which is not a character of text")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _check_link(url: str) -> str:
    if not is_link(url):
        raise ValueError(LINK_RULE)
    return url


def _check_web_address(url: str) -> str:
    if not (is_link(url) and is_image(url)):
        raise ValueError("must be a URL that starts with https:// or http://, without spaces")
    return url


Storable = AfterValidator(storable)
Label = Annotated[str, Field(min_length=1, max_length=200), Storable]
Link = Annotated[str, Storable, AfterValidator(_check_link)]
WebAddress = Annotated[str, Storable, AfterValidator(_check_web_address)]
