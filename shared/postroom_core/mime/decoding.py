"""Decodes transfer encodings, charsets and encoded words."""

import binascii
import re
from collections.abc import Iterator

import webencodings

from postroom.results import Reason
from postroom_core.mime.raw import blocks

ENCODED_WORD = r"=\?([\w.:+-]{1,40})(?:\*[\w-]{1,40})?\?([BbQq])\?([^?]*+)\?="
UNENCODED = ("", "7bit", "8bit", "7-bit", "8-bit", "binary")

_ENCODED_WORD = re.compile(ENCODED_WORD)
_PADDING = re.compile(rb"=+")


class Decoder:
    """Always returns something to show. If that may differ from what the sender meant, `problems` says why."""

    def __init__(self) -> None:
        self.problems: list[Reason] = []

    def note(self, code: str, where: str, message: str) -> None:
        if not any(problem.code == code for problem in self.problems):
            self.problems.append(Reason(code=code, field=where, message=message))

    def text(self, data: bytes, charset: str | None, where: str) -> str:
        """Reads the label as browsers and mail programs do. Text without a label is UTF-8, as in a header."""
        try:
            return str(webencodings.decode(data, charset or "utf-8", errors="strict")[0])
        except UnicodeError:
            problem = "is not valid in its charset" if charset else "is not UTF-8, and declares no charset"
            self.note("invalid_charset", where, problem)
            return str(webencodings.decode(data, charset or "utf-8")[0])
        except LookupError:
            self.note("unknown_charset", where, "declares a charset that is not known")
            return data.decode(errors="replace")

    def words(self, text: str, where: str) -> str:
        """Decodes RFC 2047's encoded words. Adjacent ones are joined first, because a character may span two."""
        pieces: list[str | tuple[str, bytearray]] = []
        position = 0
        for word in _ENCODED_WORD.finditer(text):
            between, position = text[position : word.start()], word.end()
            if between.strip(" \t") or not pieces:
                pieces.append(between)
            charset, encoded = word[1].lower(), word[3].encode()
            data = b"".join(self._base64(encoded, where)) if word[2] in "Bb" else binascii.a2b_qp(encoded, header=True)
            if isinstance(last := pieces[-1], tuple) and last[0] == charset:
                last[1].extend(data)
            else:
                pieces.append((charset, bytearray(data)))
        pieces.append(text[position:])
        return "".join(one if isinstance(one, str) else self.text(bytes(one[1]), one[0], where) for one in pieces)

    def header(self, value: bytes, where: str) -> str:
        return self.words(self.text(value, None, where), where)

    def content(self, body: bytes | memoryview, encoding: str, where: str) -> Iterator[bytes]:
        """Undoes a Content-Transfer-Encoding, and yields the result in pieces."""
        if encoding == "base64":
            yield from self._base64(body, where)
        elif encoding == "quoted-printable":
            yield binascii.a2b_qp(body)
        else:
            if encoding not in UNENCODED:
                self.note("invalid_encoding", where, "has a Content-Transfer-Encoding that is not known")
            yield from blocks(body)

    def _base64(self, encoded: bytes | memoryview, where: str) -> Iterator[bytes]:
        """Decodes strictly, because Python's lenient mode skips stray characters and stops at padding in the middle."""
        rest = b""
        try:
            for block in blocks(encoded):
                *padded, rest = _PADDING.split(rest + self._base64_characters(block, where))
                whole = len(rest) - len(rest) % 4
                yield self._decode_runs([*padded, rest[:whole]], where)
                rest = rest[whole:]
            yield self._decode_runs([rest], where)
        except binascii.Error:
            self.note("invalid_encoding", where, "is not valid base64")

    def _base64_characters(self, block: bytes, where: str) -> bytes:
        return block.translate(None, b" \t\r\n")

    def _decode_runs(self, runs: list[bytes], where: str) -> bytes:
        return b"".join([binascii.a2b_base64(run + b"=" * (-len(run) % 4), strict_mode=True) for run in runs])
