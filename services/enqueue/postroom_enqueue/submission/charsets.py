"""Decodes text in the charset that a mail declares. It never guesses, and refuses text that does not decode."""

import binascii
import codecs
import re

from postroom.results import Refusal

ENCODED_WORD = r"=\?([\w.:+-]{1,40})(?:\*[\w-]{1,40})?\?([BbQq])\?([^?]*+)\?="

_ENCODED_WORD = re.compile(ENCODED_WORD)
# These Python codecs are not charsets. Punycode would also take quadratic time.
_NOT_CHARSETS = ("charmap", "idna", "punycode", "raw-unicode-escape", "unicode-escape")


def decode_text(data: bytes, charset: str | None, where: str) -> str:
    """Text without a declared charset is read as UTF-8. That includes raw bytes in a header (RFC 6532)."""
    try:
        if charset and codecs.lookup(charset).name in _NOT_CHARSETS:
            raise LookupError
        return data.decode(charset or "utf-8")
    except UnicodeError:
        problem = "is not valid in the charset that it declares" if charset else "is not UTF-8, and declares no charset"
        raise Refusal.because("invalid_charset", where, problem) from None
    except (LookupError, ValueError):
        raise Refusal.because("unknown_charset", where, "declares a charset that is not known; send UTF-8") from None


def decode_words(text: str, where: str) -> str:
    """Decodes RFC 2047's encoded words. Adjacent ones are joined first, because a character may be split across two."""
    pieces: list[str | tuple[str, bytearray]] = []
    position = 0
    for word in _ENCODED_WORD.finditer(text):
        between, position = text[position : word.start()], word.end()
        if between.strip(" \t") or not pieces:
            pieces.append(between)
        charset, encoded = word[1].lower(), word[3].encode()
        data = decode_base64(encoded, where) if word[2] in "Bb" else binascii.a2b_qp(encoded, header=True)
        if isinstance(last := pieces[-1], tuple) and last[0] == charset:
            last[1].extend(data)
        else:
            pieces.append((charset, bytearray(data)))
    pieces.append(text[position:])
    return "".join(one if isinstance(one, str) else decode_text(bytes(one[1]), one[0], where) for one in pieces)


def decode_base64(encoded: bytes, where: str) -> bytes:
    """Decodes strictly, because Python's lenient mode skips stray characters and stops at padding in the middle."""
    decoded = bytearray()
    try:
        for run in re.finditer(rb"[^=]+", encoded.translate(None, b" \t\r\n")):
            decoded += binascii.a2b_base64(run[0] + b"=" * (-len(run[0]) % 4), strict_mode=True)
    except binascii.Error:
        raise Refusal.because("invalid_encoding", where, "is not valid base64") from None
    return bytes(decoded)
