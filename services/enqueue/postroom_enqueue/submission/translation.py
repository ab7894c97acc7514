"""Turns a submitted mail into a command for intake, and that command into a request for a message."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from postroom.addresses import Mailbox, address_key
from postroom.commands import RFC_MESSAGE_ID, Email
from postroom.results import Refusal
from postroom.validation import MailAddresses, Recipient
from postroom_core.access.producers import Producer
from postroom_core.email.content import Submission
from postroom_core.email.intake import EmailHandler
from postroom_core.email.submitted import SubmittedMail
from postroom_core.email.validation import MessageRequest
from postroom_core.intake.command import Command
from postroom_core.intake.decoder import DecodedCommand
from postroom_core.intake.validation import validate
from postroom_core.mime.address_lists import usable_address
from postroom_core.mime.bodies import take_apart
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.mail import FileLabel
from postroom_core.mime.parts import Part, PartReader
from postroom_core.mime.recoding import fit_for_smtp
from postroom_core.templates.request import RenderRequest
from postroom_enqueue.submission.envelope import Envelope
from postroom_enqueue.submission.mail_data import MAX_MAIL_BYTES, TOO_LARGE
from postroom_enqueue.submission.mail_headers import MailHeaders, split_submitted

SOURCE = "smtp"

_EMAIL_FIELDS = ("category", "idempotency_key", "rfc_message_id", "source", "track_replies")


class DecodedMail(DecodedCommand):
    """Its fields say what the mail holds, and not how it is written.

    An application that retries may write the mail anew, with another Date and other boundaries. The fields are then
    still the same, so intake knows the mail for a repeat.
    """

    __slots__ = ("addresses", "mail")

    def __init__(self, fields: dict[str, Any], mail: SubmittedMail, addresses: MailAddresses) -> None:
        super().__init__(fields=fields)
        self.mail = mail
        self.addresses = addresses

    @property
    def size(self) -> int:
        return len(self.mail.mime.body)


class SubmittedMailHandler(EmailHandler):
    def message_request(self, command: Command, limits: Producer | None) -> MessageRequest:
        assert isinstance(command.decoded, DecodedMail)
        email, problems = validate(Email, {name: command.fields.get(name) for name in _EMAIL_FIELDS})
        if email is None:
            raise Refusal(problems)
        mail = command.decoded.mail
        if limits and (sender := mail.submission.envelope_sender) and not limits.may_send_as(sender):
            mail = replace(mail, submission=replace(mail.submission, envelope_sender=None))
        return MessageRequest(
            producer=command.producer,
            tenant=command.tenant,
            is_bound=command.is_bound,
            lane=command.lane,
            email=email,
            addresses=command.decoded.addresses,
            content=RenderRequest(category=email.category, allow_empty=True),
            worker_results=command.worker_results,
            problems=problems,
            submitted=mail,
        )


def translate(data: bytes, envelope: Envelope, producer: str) -> Command:
    """Raises `Refusal` for a mail that is over a limit, or that no provider could send unharmed."""
    decoder = Decoder()
    mime = fit_for_smtp(split_submitted(data))
    if len(mime.body) > MAX_MAIL_BYTES:
        # Encoding has made it larger.
        raise Refusal([TOO_LARGE])
    headers = MailHeaders(mime, envelope, decoder)
    tree = PartReader().read(headers.mime)
    content, custom = take_apart(tree, decoder), headers.custom()
    fields = {
        "envelope": list(envelope.recipients),
        "from": _described(headers.authors)[0] if headers.authors else None,
        "to": _described(headers.to),
        "cc": _described(headers.cc),
        "reply_to": _described(headers.reply_to),
        "subject": headers.subject,
        "rfc_message_id": headers.message_id if re.fullmatch(RFC_MESSAGE_ID, headers.message_id) else None,
        "headers": custom,
        "source": SOURCE,
        "text": content.text or (None if content.html else ""),
        "html": content.html,
        "calendar": content.calendar,
        "attachments": [_described_file(label, part, decoder) for label, part in content.files],
        # A mail that is redirected keeps its Message-ID.
        "resent": [value.hex() for key in ("resent-from", "resent-message-id") for value in mime.values(key)] or None,
        **headers.options,
    }
    all_headers = (*custom.items(), *headers.senders_own())
    if decoder.problems:
        # Two mails that could not be read in full may differ only in what was not read.
        fields["parts"] = [_digest([part.mime.body]) for part in tree.walk() if not part.children]
    further = (("from", headers.authors[1:]), ("Sender", headers.senders), *headers.resenders.items())
    mail = SubmittedMail(
        mime=headers.mime,
        submission=Submission(envelope.sender and usable_address(envelope.sender), envelope.smtputf8),
        subject=headers.subject,
        text=content.text,
        html=content.html,
        calendar=content.calendar,
        headers=all_headers,
        files=tuple(label for label, _ in content.files),
        other_senders=[(name, mailbox.address) for name, mailboxes in further for mailbox in mailboxes],
        obstacles=decoder.problems,
    )
    given = {name: value for name, value in fields.items() if value is not None}
    decoded = DecodedMail(given, mail, _addresses(headers, envelope))
    return Command(decoded, producer, message_id=headers.message_id or None)


def _addresses(headers: MailHeaders, envelope: Envelope) -> MailAddresses:
    """The envelope decides who gets the mail. The headers only say which of its recipients are blind copies."""
    addresses = MailAddresses(next(iter(headers.authors), None), tuple(headers.reply_to))
    kinds: dict[str, str] = {}
    for kind, mailboxes in (("to", headers.to), ("cc", headers.cc), ("bcc", map(Mailbox, envelope.recipients))):
        for mailbox in mailboxes:
            if (key := address_key(mailbox.address)) not in kinds:
                kinds[key] = kind
                addresses.shown[kind].append(mailbox)
    for position, address in enumerate(envelope.recipients):
        if kind := kinds.pop(key := address_key(address), ""):
            addresses.recipients.append(Recipient(kind, address, key, f"envelope[{position}]"))
    return addresses


def _described(mailboxes: Sequence[Mailbox]) -> list[dict[str, str]]:
    return [{"name": mailbox.name, "address": mailbox.address} for mailbox in mailboxes]


def _described_file(label: FileLabel, part: Part, decoder: Decoder) -> list[str]:
    return [label.filename, label.content_type, _digest(part.content(decoder))]


def _digest(pieces: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()
