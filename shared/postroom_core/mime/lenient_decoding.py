"""Decodes received mail. A submitted mail can be refused, but a received one must be shown as well as it can be."""

import string

from postroom_core.mime.decoding import Decoder

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
# Browsers refuse these charsets or know only a part of them, but mail still uses them. The values are Python's codecs.
_MAIL_CHARSETS = {
    **dict.fromkeys(("utf-7", "unicode-1-1-utf-7"), "utf-7"),
    **dict.fromkeys(("gb2312", "gbk", "cp936"), "gb18030"),
    **{name: name for name in ("iso-2022-kr", "hz-gb-2312", "cp932", "cp949", "cp950", "cp850")},
    "iso-2022-jp": "iso2022_jp_ext",
    # Browsers read this as Windows-1252. Scripts write it by default, and then send UTF-8.
    "us-ascii": "utf-8",
}


class LenientDecoder(Decoder):
    def text(self, data: bytes, charset: str | None, where: str) -> str:
        if not (codec := _MAIL_CHARSETS.get((charset or "").lower())):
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
