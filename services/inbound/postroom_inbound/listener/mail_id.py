"""Recognises a mail that its sender repeats because our 250 was lost. In doubt, a mail is stored twice."""

import hashlib
import re
import secrets

# Headers past this are hashed as they are.
_SCANNED_BYTES = 64 * 1024

_END_OF_HEADERS = re.compile(rb"^\r?\n", re.MULTILINE)
_MESSAGE_ID = re.compile(rb"^message-id:\s*+<[^\s<>]++>", re.IGNORECASE | re.MULTILINE)
_DATE = re.compile(rb"^date:", re.IGNORECASE | re.MULTILINE)
_RECEIVED = re.compile(rb"^received:", re.IGNORECASE | re.MULTILINE)
# Some servers stamp and sign each attempt anew.
_PER_ATTEMPT = re.compile(rb"^(?:received|dkim-signature):.*+\n(?:[ \t].*+\n)*+", re.IGNORECASE | re.MULTILINE)


def mail_id(sender: str, raw: bytes) -> bytes:
    """The content always counts, since some programs give many mails the same Message-ID."""
    end = _END_OF_HEADERS.search(raw, 0, _SCANNED_BYTES)
    length = end.start() if end else _SCANNED_BYTES
    headers = raw[:length]
    has_id = _MESSAGE_ID.search(headers)
    if not has_id and not _RECEIVED.search(headers):
        # Nothing in it is unique. A device that reports the same thing twice sends the same bytes twice.
        return secrets.token_bytes(32)
    if has_id and _DATE.search(headers):
        headers = _PER_ATTEMPT.sub(b"", headers)
    digest = hashlib.sha256(sender.encode() + b"\n" + headers)
    digest.update(memoryview(raw)[length:])
    return digest.digest()
