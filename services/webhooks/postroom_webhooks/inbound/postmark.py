"""Postmark posts JSON, with the user and password that are part of the webhook's URL."""

import hashlib
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import replace

from postroom.addresses import Mailbox
from postroom_core.inbound.arrivals import Checks
from postroom_core.inbound.json_fields import JsonFields
from postroom_core.inbound.sources.vendors import PostmarkSource
from postroom_core.inbound.statuses import InboundReason
from postroom_core.mime.header_encoding import encode_mailboxes
from postroom_core.mime.mail import File
from postroom_webhooks.inbound.rebuild import HeaderField, header_fields, rebuild, says_yes, with_missing
from postroom_webhooks.inbound.vendor import (
    InboundPost,
    InboundVendor,
    NoMailError,
    PostedMail,
    bytes_of,
    parse,
    read_json,
    text_of,
)

_ADVICE = 'turn on "Include raw email content in JSON payload" (RawEmailEnabled) in Postmark\'s inbound settings'


class Postmark(InboundVendor[PostmarkSource]):
    def check_headers(self, source: PostmarkSource, headers: Mapping[str, str]) -> bool:
        return self.check_password(source.webhook_secret_env, headers)

    async def receive(self, post: InboundPost[PostmarkSource]) -> PostedMail:
        return await parse(len(post.body), read_post, post.body)


def read_post(body: bytes) -> PostedMail:
    post = read_json(body)
    headers = header_fields((one["Name"], one["Value"]) for one in post["Headers"].items)
    raw = bytes_of(post["RawEmail"])
    if post["RecordType"].text not in ("", "Inbound") or not (raw or headers or post["From"].text):
        raise NoMailError("the post is not a received mail; Postmark's events belong at /hooks/email")
    # Postmark puts the envelope's sender first. A Return-Path further down is the sender's own claim.
    has_sender = bool(headers) and headers[0][0].lower() == b"return-path"
    mail = PostedMail(
        id=post["MessageID"].text.encode() or hashlib.sha256(body).digest(),
        raw=raw,
        recipients=post["OriginalRecipient"].texts,
        sender=headers[0][1].decode(errors="replace") if has_sender else None,
        checks=Checks(spam=says_yes(headers, b"x-spam-status")),
    )
    if raw:
        return mail.within_limit()
    try:
        files = [_file(one) for one in post["Attachments"].items]
    except ValueError:
        files, mail = [], replace(mail, problem=InboundReason.UNREADABLE)
    raw = rebuild(_all_headers(post, headers), text_of(post["TextBody"]), text_of(post["HtmlBody"]), files)
    return replace(mail, raw=raw, advice=_ADVICE).within_limit()


def _all_headers(post: JsonFields, headers: list[HeaderField]) -> list[HeaderField]:
    """Postmark takes the best-known headers out of the list, and gives each a field of its own."""
    taken_out = {
        b"From": _mailboxes(post, "From"),
        b"To": _mailboxes(post, "To"),
        b"Cc": _mailboxes(post, "Cc"),
        b"Reply-To": bytes_of(post["ReplyTo"]),
        b"Subject": bytes_of(post["Subject"]),
        b"Date": bytes_of(post["Date"]),
    }
    return with_missing(headers, taken_out.items())


def _mailboxes(post: JsonFields, field: str) -> bytes:
    full = [Mailbox(one["Email"].text, one["Name"].text) for one in post[f"{field}Full"].items]
    return encode_mailboxes(full).encode() or bytes_of(post[field])


def _file(attachment: JsonFields) -> File:
    # The sample that Postmark's "Check" button posts has `Data` in place of `Content`.
    content = b64decode(attachment["Content"].raw_text or attachment["Data"].raw_text)
    return File(attachment["Name"].text, attachment["ContentType"].text, content, attachment["ContentID"].text)
