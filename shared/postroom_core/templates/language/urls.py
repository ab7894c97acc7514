"""Which addresses a mail may link to."""

import re

MAX_URL_LENGTH = 8192
LINK_RULE = "must be a URL that starts with https://, http://, mailto: or tel:, without spaces"

_REST = r"[^\s\x00-\x1f\x7f-\x9f]"
_WEB = rf"https?://(?![/\\?#]){_REST}+"
_LINK = re.compile(rf"{_WEB}|(?:mailto|tel):{_REST}+", re.IGNORECASE)
_IMAGE = re.compile(rf"{_WEB}|cid:{_REST}+", re.IGNORECASE)


def is_link(url: str) -> bool:
    return len(url) <= MAX_URL_LENGTH and _LINK.fullmatch(url) is not None


def is_web_address(url: str) -> bool:
    return is_link(url) and is_image(url)


def is_image(url: str) -> bool:
    return len(url) <= MAX_URL_LENGTH and _IMAGE.fullmatch(url) is not None
