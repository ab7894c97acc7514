"""The limits on a submitted mail, which are checked while it is read."""

import io
import re

from postroom.commands import MAX_FILE_BYTES
from postroom.results import Reason
from postroom_core.email.sizes import MIB, encoded_size
from postroom_core.mime.raw import longest_line_exceeds

# Rounding up to a whole MiB leaves 0.8 MiB for the headers and the text.
MAX_MAIL_BYTES = (encoded_size(MAX_FILE_BYTES) // MIB + 1) * MIB
# RFC 5321 says 998, but applications send whole pages of minified HTML as one line. Such a part is encoded.
MAX_LINE_BYTES = 1_000_000

TOO_LARGE = Reason(
    code="too_large",
    field=None,
    message=f"a mail may carry at most {MAX_FILE_BYTES // MIB} MiB of files ({MAX_MAIL_BYTES:,} bytes in all)",
)
_LINE_TOO_LONG = Reason(code="too_large", field=None, message=f"a line may hold at most {MAX_LINE_BYTES:,} bytes")

# After a bare LF some clients double a leading dot and others do not, so a dot there is removed only if it is doubled.
_STUFFED_DOT = re.compile(rb"\n(?:(?<=\r\n)\.|\.(?=\.))")


def unstuff_whole_lines(unread: bytearray, mail: io.BytesIO) -> Reason | None:
    end = max(unread.rfind(b"\n") + 1, 2)
    lines = _STUFFED_DOT.sub(b"\n", unread[:end])[2:]
    del unread[: end - 2]
    mail.write(lines)
    if mail.tell() > MAX_MAIL_BYTES:
        return TOO_LARGE
    # The unfinished line may begin with a doubled dot and end with a CR, which do not count.
    too_long = len(unread) - 2 > MAX_LINE_BYTES + 2 or longest_line_exceeds(MAX_LINE_BYTES, lines)
    return _LINE_TOO_LONG if too_long else None
