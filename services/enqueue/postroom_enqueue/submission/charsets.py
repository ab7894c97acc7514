"""Text in the charset that a mail declares. Nothing is guessed: what does not decode is refused."""

import binascii
import re
from contextlib import suppress
from encodings import normalize_encoding
from encodings.aliases import aliases

from postroom.results import Refusal

ENCODED_WORD = r"=\?([\w.:+-]{1,40})(?:\*[\w-]{1,40})?\?([BbQq])\?([^?]*+)\?="

_ENCODED_WORD = re.compile(ENCODED_WORD)
# Labels that mail programs write and Python does not know.
_LABELS = aliases | {
    "cseuckr": "euc_kr",
    "iso_8859_8_i": "iso8859_8",
    "koi8_u": "koi8_u",
    "unicode_1_1_utf_7": "utf_7",
    "windows_31j": "cp932",
    "windows_874": "cp874",
    "x_euc_jp": "euc_jp",
    "x_gbk": "gbk",
    "x_mac_roman": "mac_roman",
    "x_sjis": "shift_jis",
}
# Python also has codecs that are no charsets, such as unicode_escape and punycode.
_CHARSETS = frozenset(_LABELS.values())
# Programs write the standard's name and mean their vendor's superset of it, and mail readers go along with that.
_MEANT = {
    "ascii": ("utf_8",),
    "big5": ("big5", "cp950", "big5hkscs"),
    "euc_kr": ("cp949",),
    "gb2312": ("gb2312", "gb18030"),
    "gbk": ("gb18030",),
    "iso2022_jp": ("iso2022_jp_ext",),
    "iso8859_9": ("cp1254", "iso8859_9"),
    "latin_1": ("cp1252", "latin_1"),
    "shift_jis": ("shift_jis", "cp932"),
    "tis_620": ("cp874",),
}


def decode_text(data: bytes, charset: str | None, where: str) -> str:
    """Without a charset it must be UTF-8, of which ASCII is a part."""
    label = normalize_encoding((charset or "utf-8").lower())
    name = _LABELS.get(label, label)
    if name not in _CHARSETS:
        if data.isascii() and b"\x1b" not in data:
            return data.decode()
        raise Refusal.because("unknown_charset", where, "declares a charset that is not known; send UTF-8")
    for codec in _MEANT.get(name, (name,)):
        with suppress(UnicodeError, LookupError):
            return data.decode(codec)
    problem = "is not valid in the charset that it declares" if charset else "is not UTF-8, and declares no charset"
    raise Refusal.because("invalid_charset", where, problem)


def decode_raw_header(value: bytes, charset: str | None, where: str) -> str:
    """A header's own bytes are UTF-8 (RFC 6532), except from older programs, which use the charset of their text."""
    # ISO-2022 is all ASCII, and shows only in its escapes.
    if b"\x1b" not in value:
        with suppress(UnicodeError):
            return value.decode()
    return decode_text(value, charset, where)


def decode_words(text: str, where: str) -> str:
    """Decodes RFC 2047's encoded words. Neighbours are decoded together: programs split a character between two."""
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
    """Python's lenient mode would skip stray characters, and stop without a word at padding in the middle."""
    decoded = bytearray()
    try:
        for run in re.finditer(rb"[^=]+", encoded.translate(None, b" \t\r\n")):
            decoded += binascii.a2b_base64(run[0] + b"=" * (-len(run[0]) % 4), strict_mode=True)
    except binascii.Error:
        raise Refusal.because("invalid_encoding", where, "is not valid base64") from None
    return bytes(decoded)
