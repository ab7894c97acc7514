"""Mail for tests, and mail as its recipient reads it."""

import email
import email.policy
import re
from base64 import b64decode
from dataclasses import dataclass, field
from datetime import UTC, datetime

from postroom.addresses import Mailbox
from postroom_core.mime.mail import Mail

_ENCODED_WORD = r"=\?utf-8\?b\?([A-Za-z0-9+/=]*)\?="


def make_mail(**fields):
    """`to`, `cc`, `bcc` and `reply_to` take addresses or mailboxes. Everyone is owed it unless `recipients` says."""
    fields.setdefault("to", ["pat@example.com"])
    for name in ("to", "cc", "bcc", "reply_to"):
        fields[name] = tuple(Mailbox(one) if isinstance(one, str) else one for one in fields.get(name, ()))
    everyone = [mailbox.address for name in ("to", "cc", "bcc") for mailbox in fields[name]]
    fields["recipients"] = tuple(fields.get("recipients", everyone))
    usual = {
        "id": "42",
        "rfc_message_id": "<0123456789abcdef0123456789abcdef@example.com>",
        "date": datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC),
        "sender": Mailbox("hello@example.com", "Shop"),
        "subject": "Hello",
        "text": "Hi",
    }
    return Mail(**usual | fields)


def raw_headers(data):
    """Each value as it stands on the wire, still folded."""
    fields = re.split(r"\r\n(?![ \t])", data.partition(b"\r\n\r\n")[0].decode())
    headers = {name: value.removeprefix(" ") for name, _, value in (one.partition(":") for one in fields)}
    assert len(headers) == len(fields), "a header is repeated"
    return headers


def decoded(value):
    """By RFC 2047 itself, since the `email` package reads some corrupt headers as correct and the reverse."""
    value = re.sub(rf"(?<=\?=)\s+(?={_ENCODED_WORD})", "", value.replace("\r\n", ""))
    return re.sub(_ENCODED_WORD, lambda word: b64decode(word[1]).decode(), value)


def read_mailboxes(value):
    header = email.policy.default.header_factory("To", value.replace("\r\n", ""))
    return [Mailbox(one.addr_spec, one.display_name) for one in header.addresses]


def parsed(data):
    return email.message_from_string(data.decode(), policy=email.policy.default)


def assert_fit_for_any_server(data):
    assert data.isascii() and b"\0" not in data
    assert data.endswith(b"\r\n")
    assert not re.search(rb"\r(?!\n)|(?<!\r)\n", data)
    assert max(map(len, data.split(b"\r\n"))) <= 998
    assert not re.search(rb"\r\n[ \t]+\r\n", data.partition(b"\r\n\r\n")[0] + b"\r\n")
    assert not [defect for part in parsed(data).walk() for defect in part.defects]


@dataclass
class Delivered:
    """What came of a mail, however the provider was given it. A file is (name, media type, bytes, content id)."""

    envelope: list
    sender: Mailbox
    to: list
    cc: list
    reply_to: list
    subject: str
    text: str
    html: str | None
    headers: dict
    files: list
    metadata: dict = field(default_factory=dict)
    tracking: tuple | None = None
    id_in_webhooks: str | None = None

    @classmethod
    def from_mime(cls, data, envelope, **known):
        headers, message = raw_headers(data), parsed(data)
        text, html = (message.get_body((kind,)) for kind in ("plain", "html"))
        files = [
            (part.get_filename(), part.get_content_type(), part.get_payload(decode=True), part["Content-ID"])
            for part in message.walk()
            if not part.is_multipart() and part is not text and part is not html
        ]
        return cls(
            envelope,
            read_mailboxes(headers["From"])[0],
            *(read_mailboxes(headers.get(name, "")) for name in ("To", "Cc", "Reply-To")),
            decoded(headers["Subject"]),
            *(part.get_content().replace("\r\n", "\n") if part else None for part in (text, html)),
            headers,
            [(*rest, content_id and content_id[1:-1]) for *rest, content_id in files],
            **known,
        )
