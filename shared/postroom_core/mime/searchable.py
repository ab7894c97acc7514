"""Decodes a mail into texts that can be searched, whatever its structure.

It does not follow the MIME parts, because a bounce may quote an encoded mail as plain text, and a mail that is past the
limits on parts is stored too. The texts repeat each other, and some are nonsense.
"""

import binascii
import html
import re
from collections.abc import Iterator

import webencodings

from postroom_core.mime.decoding import Decoder
from postroom_core.mime.raw import blocks

# This reaches the text of a mail that is attached to an attached mail, with each of the three in base64.
MAX_LAYERS = 3
MAX_CHARSETS = 8

_LONGEST_WORD = 4096
_BASE64_LINES = re.compile(rb"(?m)^(?=[\w+/=]{8})(?:[A-Za-z0-9+/]++[ \t\r]*+\n)*+(?:[A-Za-z0-9+/]++=*+[ \t\r]*+$)?")
# It may fall inside a longer address, whose rest must not pass for a whole one. `?=` ends an encoded word instead.
_SOFT_BREAK = re.compile(rb"=(?<!\?=)\r?\n")
_CHARSET = re.compile(rb"""charset=["']?([\w.:-]{1,40})""", re.IGNORECASE)
_LONG_REFERENCE = re.compile(r"&#[0-9]{20}")
_FOLD = re.compile(r"\r?\n(?=[ \t])")


def searchable_texts(raw: bytes) -> Iterator[str]:
    """Yields pieces of about a megabyte."""
    charsets: dict[str, None] = {}
    for layer in _layers(raw):
        for label in _CHARSET.finditer(layer):
            if len(charsets) < MAX_CHARSETS and (charset := webencodings.lookup(label[1].decode())):
                charsets[charset.name] = None
        for text in _decoded(layer, "utf-8"):
            yield from _unescaped(text)
        for name in charsets.keys() - {"utf-8"}:
            yield from _decoded(layer, name)


def _layers(data: bytes) -> Iterator[bytes]:
    for _ in range(MAX_LAYERS):
        yield data
        yield binascii.a2b_qp(data)
        data = _from_base64(data)
    yield binascii.a2b_qp(data)


def _from_base64(data: bytes) -> bytes:
    """Decodes each run of lines that could be base64."""
    decoded = bytearray()
    for lines in _BASE64_LINES.finditer(data):
        if run := lines[0].translate(None, b"= \t\r\n"):
            # A mail that was cut short may end in a character that makes no byte.
            decoded += binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==")
            decoded += b"\n\n"
    return bytes(decoded)


def _decoded(data: bytes, charset: str) -> Iterator[str]:
    """A piece ends at a space or a line's end, so that no address is cut in two."""
    decoder, rest = webencodings.lookup(charset).codec_info.incrementaldecoder("replace"), ""
    for block in blocks(data):
        # Without its zero bytes, an address in UTF-16 reads as ASCII.
        joined = _SOFT_BREAK.sub(b"", block).replace(b"\0", b"")
        try:
            text = rest + decoder.decode(joined)
        except UnicodeError:
            # Python's ISO-2022 decoder cannot carry a long, unfinished escape sequence over to the next block.
            decoder.reset()
            text = rest + decoder.decode(joined, final=True)
        end = max(text.rfind(space, -_LONGEST_WORD) for space in " \n") + 1 or len(text)
        yield text[:end]
        rest = text[end:]
    yield rest


def _unescaped(text: str) -> Iterator[str]:
    yield text
    if "=?" in text:
        yield Decoder().words(_FOLD.sub("", text), "")
    if "&" in text:
        # Python refuses to read a number of thousands of digits.
        yield html.unescape(_LONG_REFERENCE.sub(" ", text))
