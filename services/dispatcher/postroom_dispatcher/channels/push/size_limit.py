"""Fits a message into the 4 KB that push services take."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

from pydantic_core import to_json

from postroom_core.notifications.channels import ChannelMessage

MAX_BYTES = 4096
TITLE_LENGTH = 200
# About what a lock screen shows. The payload gives way before the body gets shorter than this.
READABLE_LENGTH = 200


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: max(length - 1, 0)] + "…"


def fit(message: ChannelMessage, build: Callable[[ChannelMessage], dict[str, object]]) -> dict[str, object]:
    """The body is shortened first; then the payload is left out, then the URL. The ids always stay."""

    def size(candidate: ChannelMessage, length: int) -> int:
        return len(to_json(build(replace(candidate, body=_cut(candidate.body, length)))))

    message = replace(message, title=_cut(message.title, TITLE_LENGTH))
    if size(message, READABLE_LENGTH) > MAX_BYTES:
        message = replace(message, payload={})
    if size(message, READABLE_LENGTH) > MAX_BYTES:
        message = replace(message, url=None)
    length = len(message.body)
    if size(message, length) > MAX_BYTES:
        length = bisect_right(range(min(length, MAX_BYTES)), MAX_BYTES, key=lambda length: size(message, length)) - 1
    return build(replace(message, body=_cut(message.body, length)))
