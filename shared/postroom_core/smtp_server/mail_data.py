"""Reads the mail that follows the DATA command.

aiosmtpd's own reader keeps an endless line in memory. It also reads a mail whose lines end in LF as one long line, and
smtplib sends such mail when it is given bytes.
"""

import asyncio
import io
from collections.abc import Awaitable, Callable

from postroom.results import Reason, Refusal

# The limit on connections bounds small mails. Larger ones share a limit on memory.
SMALL_MAIL_BYTES = 256 * 1024

Unstuff = Callable[[bytearray, io.BytesIO], Reason | None]
"""Moves bytes from a buffer to the mail without the dots that SMTP adds, and says if the mail now exceeds a limit.

The buffer's first two bytes were moved before, and two must stay. They tell whether a dot after them starts a line.
"""

_END = b"\r\n.\r\n"
_BATCH_BYTES = 64 * 1024


async def read_mail(
    reader: asyncio.StreamReader, unstuff: Unstuff, wait_for_room: Callable[[], Awaitable[None]]
) -> bytes:
    """Only CRLF, dot, CRLF ends a mail: a dot between bare LFs is content.

    `wait_for_room` is called once, when the mail turns out not to be small. `Refusal` is raised only after the mail has
    been read to its end, so that the session can go on.
    """
    mail, unread, problem, has_room = io.BytesIO(), bytearray(b"\r\n"), None, False
    ended = False
    while not ended:
        if mail.tell() + len(unread) > SMALL_MAIL_BYTES and not has_room:
            await wait_for_room()
            has_room = True
        try:
            unread += await reader.readuntil(b".\r\n")
        except asyncio.LimitOverrunError as overrun:
            unread += await reader.readexactly(overrun.consumed)
        if ended := unread.endswith(_END):
            del unread[-len(b".\r\n") :]
        elif len(unread) < _BATCH_BYTES:
            continue
        problem = problem or unstuff(unread, mail)
        if problem:
            mail.truncate(0)
            del unread[: -len(_END)]
    if problem:
        raise Refusal([problem])
    return mail.getvalue()
