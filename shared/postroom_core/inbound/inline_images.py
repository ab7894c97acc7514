"""Puts a received mail's own images into its sanitised HTML, so that showing it loads nothing."""

import base64
import html
import re
from collections.abc import Mapping
from functools import cache
from urllib.parse import unquote

from postroom_core.mime.received import read_file

MAX_IMAGES = 20
MAX_BYTES = 4 * 1024 * 1024

# The sanitiser writes every attribute in double quotes, and < in text as an entity.
_CID_SOURCE = re.compile(r'(<img(?: (?!src=)[a-z-]++="[^"]*+")*+ src=")cid:([^"]++)', re.IGNORECASE)
# The type that the sender states is not used. SVG is left out, because it is a document.
_SIGNATURES = {"png": rb"\x89PNG\r\n\x1a\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF.{4}WEBP"}


def embed_images(raw: bytes, sanitised: str, positions: Mapping[str, int]) -> str:
    """`positions` are those of the attachments, by their content ids. An image past a limit keeps its `cid:` link."""
    images_left, bytes_left = MAX_IMAGES, MAX_BYTES

    @cache
    def data_url(position: int) -> str | None:
        nonlocal images_left
        images_left -= 1
        file = read_file(raw, position) if images_left >= 0 else None
        if file is None or len(file.content) > bytes_left:
            return None
        kind = next((kind for kind, start in _SIGNATURES.items() if re.match(start, file.content, re.DOTALL)), None)
        return kind and f"data:image/{kind};base64,{base64.b64encode(file.content).decode()}"

    def embed(found: re.Match[str]) -> str:
        nonlocal bytes_left
        link = html.unescape(found[2])
        position = positions.get(link, positions.get(unquote(link)))
        url = None if position is None else data_url(position)
        # Every use counts, because a mail can name one image thousands of times.
        if url is None or len(url) * 3 // 4 > bytes_left:
            return found[0]
        bytes_left -= len(url) * 3 // 4
        return found[1] + url

    return _CID_SOURCE.sub(embed, sanitised)
