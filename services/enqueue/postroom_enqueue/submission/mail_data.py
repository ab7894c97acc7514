"""Reads the mail that follows the DATA command.

aiosmtpd's own reader keeps an endless line in memory. It also reads a mail whose lines end in LF as one long line, and
smtplib sends such mail when it is given bytes.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable

# A mail of this size still fits into one command after base64 encoding.
MAX_MAIL_BYTES = 7 * 1024 * 1024
# The limit on connections bounds small mails. Larger ones share a limit on memory, and are translated in a worker.
SMALL_MAIL_BYTES = 256 * 1024
# RFC 5321 says 998, but applications send whole pages of minified HTML as one line. We wrap them again when sending.
MAX_LINE_BYTES = 1_000_000

_END = b"\r\n.\r\n"
# After a bare LF some clients double a leading dot and others do not, so a dot there is removed only if it is doubled.
_STUFFED_DOT = re.compile(rb"(?<=\r\n)\.|(?<=\n)\.(?=\.)")

TOO_LARGE = f"552 5.3.4 A mail may hold at most {MAX_MAIL_BYTES:,} bytes"


class OverLimitError(Exception):
    """The error's text is the SMTP reply. The mail has been read to its end, so the session can go on."""


async def read_mail(reader: asyncio.StreamReader, wait_for_room: Callable[[], Awaitable[None]]) -> bytes:
    """Only CRLF, dot, CRLF ends a mail: a dot between bare LFs is content.

    `wait_for_room` is called once, when the mail turns out not to be small.
    """
    data, too_large, has_room = bytearray(b"\r\n"), False, False
    while not data.endswith(_END):
        if len(data) > SMALL_MAIL_BYTES and not has_room:
            await wait_for_room()
            has_room = True
        # Doubled dots do not count towards SIZE, and make a mail at most a third longer.
        if len(data) > 2 * MAX_MAIL_BYTES:
            too_large = True
            del data[: -len(_END)]
        try:
            data += await reader.readuntil(b".\r\n")
        except asyncio.LimitOverrunError as overrun:
            data += await reader.readexactly(overrun.consumed)
    del data[-len(b".\r\n") :]
    mail = (_STUFFED_DOT.sub(b"", data) if b"\n." in data else bytes(data))[2:]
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
