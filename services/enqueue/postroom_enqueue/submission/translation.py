"""Translates a submitted mail into an `email.send` command."""

import re
from collections.abc import Sequence
from typing import Any

from pydantic_core import to_json

from postroom.addresses import one_line
from postroom.commands import MAX_COMMAND_BYTES, RFC_MESSAGE_ID
from postroom.headers import header_problems
from postroom.results import Refusal
from postroom_core.intake.command import Command, receive
from postroom_enqueue.submission.address_lists import read_mailboxes
from postroom_enqueue.submission.bodies import read_content
from postroom_enqueue.submission.charsets import decode_text, decode_words
from postroom_enqueue.submission.parts import Part, split_mail

SOURCE = "smtp"

_OPTION_HEADERS = {"x-postroom-category": "category", "x-postroom-idempotency-key": "idempotency_key"}
# A mail that has been through Postroom before has this header.
_OWN_ID_HEADER = "x-postroom-id"
_MESSAGE_ID = re.compile(RFC_MESSAGE_ID)


def translate(data: bytes, sender: str, recipients: Sequence[str], producer: str) -> Command:
    """Raises `Refusal` for a mail that cannot be read, or could not be built again. `sender` may be empty."""
    mail = split_mail(data)
    headers = _Headers(mail)
    message_id = headers.message_id()
    fields = {
        "envelope": list(recipients),
        "from": headers.author() or sender or None,
        "to": headers.mailboxes("To"),
        "cc": headers.mailboxes("Cc"),
        "reply_to": headers.mailboxes("Reply-To"),
        "subject": headers.text("Subject"),
        "rfc_message_id": message_id if _MESSAGE_ID.fullmatch(message_id) else None,
        "headers": headers.custom(),
        "source": SOURCE,
        **headers.options(),
        **read_content(mail),
    }
    if not (fields["text"] or fields["html"]):
        fields["text"] = ""
    (command,) = receive(_encode(fields), producer, message_id=one_line(message_id) or None).commands
    return command


def _encode(fields: dict[str, Any]) -> bytes:
    try:
        body = to_json(fields)
    except ValueError:
        # UTF-7 can encode half of a surrogate pair, but UTF-8 cannot.
        raise Refusal.because("invalid_character", None, "the mail holds half of a surrogate pair") from None
    if len(body) > MAX_COMMAND_BYTES:
        raise Refusal.because("too_large", None, f"as UTF-8 and base64 the mail is over {MAX_COMMAND_BYTES:,} bytes")
    return body


class _Headers:
    def __init__(self, mail: Part) -> None:
        self._names: dict[str, str] = {}
        self._values: dict[str, list[bytes]] = {}
        for name, value in mail.headers:
            self._names.setdefault(name.lower(), name)
            if value:
                self._values.setdefault(name.lower(), []).append(value)

    def _all(self, name: str) -> list[str]:
        values = dict.fromkeys(self._values.get(name.lower(), ()))
        return [decode_text(value, None, name) for value in values]

    def text(self, name: str) -> str:
        values = self._all(name)
        if len(values) > 1:
            raise Refusal.because("invalid_header", name, "is given twice, with different values")
        return decode_words(values[0], name) if values else ""

    def message_id(self) -> str:
        written = self.text("Message-ID").strip()
        if bracketed := _MESSAGE_ID.search(written):
            return bracketed[0]
        return f"<{written}>" if "@" in written else written

    def mailboxes(self, name: str) -> list[dict[str, str]]:
        return [mailbox for value in self._all(name) for mailbox in read_mailboxes(value, name)]

    def author(self) -> dict[str, str] | None:
        authors = self.mailboxes("From")
        if len(authors) != 1 and self._all("From"):
            raise Refusal.because("invalid_address", "From", "must hold exactly one address")
        return authors[0] if authors else None

    def options(self) -> dict[str, str]:
        for key, name in self._names.items():
            if key.startswith("x-postroom-") and key not in (*_OPTION_HEADERS, _OWN_ID_HEADER):
                problem = "is not known; there are X-Postroom-Category and X-Postroom-Idempotency-Key"
                raise Refusal.because("unknown_header", name[:76], problem)
        return {field: self.text(self._names[key]) for key, field in _OPTION_HEADERS.items() if key in self._values}

    def custom(self) -> dict[str, str]:
        """Returns all but the reserved headers. A command holds each name once, so repeated headers are joined."""
        headers = {}
        for key in self._values:
            name = self._names[key]
            if not any(reason.code == "reserved_header" for reason in header_problems({name: "-"})):
                values = [one_line(decode_words(value, name)).strip() for value in self._all(name)]
                headers[name] = (" " if key in ("references", "in-reply-to") else ", ").join(filter(None, values))
        for key in ("references", "in-reply-to"):
            if (name := self._names.get(key, "")) in headers:
                # Ids may be written without a space between them, and a line can be folded only at one.
                headers[name] = " ".join(headers[name].replace("><", "> <").split())
        return {name: value for name, value in headers.items() if value}
