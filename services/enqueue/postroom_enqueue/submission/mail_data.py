"""Reads what follows DATA.

aiosmtpd's own reader keeps an endless line in memory, and takes a whole mail whose lines end in LF, as smtplib sends
it when given bytes, for one line.
"""

import asyncio
import re

# In base64, this and its headers still fit into one command.
MAX_MAIL_BYTES = 7 * 1024 * 1024
# RFC 5321 says 998, but applications send whole pages of minified HTML as one line, and we wrap them anew.
MAX_LINE_BYTES = 1_000_000

_END = b"\r\n.\r\n"
# After a bare LF some clients double a dot and others do not, so there only a doubled one loses its first.
_ADDED_DOT = re.compile(rb"(?<=\r\n)\.|(?<=\n)\.(?=\.)")

TOO_LARGE = f"552 5.3.4 A mail may hold at most {MAX_MAIL_BYTES:,} bytes"


class OverLimitError(Exception):
    """Its text is the reply. The mail has been read to its end, so the session can go on."""


async def read_mail(reader: asyncio.StreamReader) -> bytes:
    """Only CRLF, dot, CRLF ends a mail: a dot between bare LFs is content."""
    data, too_large = bytearray(b"\r\n"), False
    while not data.endswith(_END):
        # Doubled dots do not count towards SIZE, and make a mail at most a third longer.
        if len(data) > 2 * MAX_MAIL_BYTES:
            too_large = True
            del data[: -len(_END)]
        try:
            data += await reader.readuntil(b".\r\n")
        except asyncio.LimitOverrunError as overrun:
            data += await reader.readexactly(overrun.consumed)
    del data[-len(b".\r\n") :]
    mail = (_ADDED_DOT.sub(b"", data) if b"\n." in data else bytes(data))[2:]
    if too_large or len(mail) > MAX_MAIL_BYTES:
        raise OverLimitError(TOO_LARGE)
    if _has_long_line(mail):
        raise OverLimitError(f"552 5.3.4 A line may hold at most {MAX_LINE_BYTES:,} bytes")
    return mail


def _has_long_line(mail: bytes) -> bool:
    start = 0
    while len(mail) - start > MAX_LINE_BYTES + 2:
        start = mail.rfind(b"\n", start, start + MAX_LINE_BYTES + 2) + 1
        if not start:
            return True
    return False
