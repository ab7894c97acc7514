"""Decodes received mail. A submitted mail can be refused, but a received one must be shown as well as it can be."""

import string
from contextlib import suppress

import webencodings

from postroom_core.mime.decoding import Decoder

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
# Browsers refuse these charsets or know only a part of them, but mail still uses them. The values are Python's codecs.
_MAIL_CHARSETS = {
    **dict.fromkeys(("utf-7", "unicode-1-1-utf-7"), "utf-7"),
    **dict.fromkeys(("gb2312", "gbk", "cp936"), "gb18030"),
    **{name: name for name in ("iso-2022-kr", "hz-gb-2312", "cp932", "cp949", "cp950", "cp850")},
    "iso-2022-jp": "iso2022_jp_ext",
}
# Programs write such a label by default, whatever they then send.
_SINGLE_BYTE_LABELS = ("us-ascii", "iso-8859-", "windows-125")


class LenientDecoder(Decoder):
    def __init__(self, usual_charset: str = "") -> None:
        """Text that names no known charset and is not UTF-8 is read in `usual_charset`, or else as Windows-1252."""
        super().__init__()
        is_usable = _is_known(usual_charset) and not usual_charset.startswith(("us-ascii", "utf", "unicode"))
        self._usual_charset = usual_charset if is_usable else "windows-1252"

    def text(self, data: bytes, charset: str | None, where: str) -> str:
        if charset and not _is_known(charset := charset.lower()):
            if not data.isascii():
                self.note("unknown_charset", where, "declares a charset that is not known")
            charset = None
        if not charset or charset.startswith(_SINGLE_BYTE_LABELS):
            # Text in another charset is almost never valid UTF-8 by chance.
            with suppress(UnicodeError):
                return str(webencodings.decode(data, "utf-8", errors="strict")[0])
        if not charset or charset == "us-ascii":
            self.note("guessed_charset", where, "does not declare its real charset, so some characters may be wrong")
            charset = self._usual_charset
        if not (codec := _MAIL_CHARSETS.get(charset)):
            return super().text(data, charset, where)
        try:
            return data.decode(codec)
        except UnicodeError:
            self.note("invalid_charset", where, "is not valid in its charset")
            return data.decode(codec, errors="replace")

    def _base64_characters(self, block: bytes, where: str) -> bytes:
        written = super()._base64_characters(block, where)
        if len(kept := written.translate(None, _NOT_BASE64)) < len(written):
            self._note_base64(where)
        return kept

    def _decode_runs(self, runs: list[bytes], where: str) -> bytes:
        # One character alone holds less than a byte.
        whole = [run[:-1] if len(run) % 4 == 1 else run for run in runs]
        if whole != runs:
            self._note_base64(where)
        return super()._decode_runs(whole, where)

    def _note_base64(self, where: str) -> None:
        self.note("invalid_base64", where, "is not valid base64, and may be damaged")


def _is_known(charset: str) -> bool:
    if charset in _MAIL_CHARSETS:
        return True
    found = webencodings.lookup(charset) if charset.isascii() else None
    return found is not None and found.name != "replacement"
