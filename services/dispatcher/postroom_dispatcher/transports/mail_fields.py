"""A mail's parts in the form that JSON APIs take them."""

from base64 import b64encode
from dataclasses import replace

from postroom_core.mime.builder import calendar_type
from postroom_core.mime.header_encoding import encode_value, quote_name, unfolded
from postroom_core.mime.mail import File, Mail
from postroom_core.runtime.addresses import Mailbox

NOT_EMPTY = " "
"""Stands for an empty subject or text, which vendors refuse."""


def mailbox_text(mailbox: Mailbox) -> str:
    return f"{quote_name(mailbox.name)} <{mailbox.address}>" if mailbox.name else mailbox.address


def header_fields(mail: Mail) -> dict[str, str]:
    return {"Message-ID": mail.rfc_message_id} | {name: unfolded(encode_value(value)) for name, value in mail.headers}


def files_of(mail: Mail) -> list[File]:
    # With no HTML to show it, an inline file would be hidden.
    files = [file if mail.html else replace(file, content_id=None) for file in mail.files]
    if mail.calendar:
        # No vendor has a field for an invitation.
        files.append(File("invite.ics", calendar_type(mail.calendar), mail.calendar.encode()))
    return files


def base64_content(file: File) -> str:
    return b64encode(file.content).decode()


def without_empty(fields: dict[str, object]) -> dict[str, object]:
    """False stays: it switches tracking off."""
    return {name: value for name, value in fields.items() if value or value is False}
