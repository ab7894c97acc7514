"""The base of the transports whose vendor takes JSON fields instead of a MIME message, and helpers for those fields."""

from base64 import b64encode
from dataclasses import replace

from postroom.addresses import Mailbox
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.mime.builder import calendar_type
from postroom_core.mime.header_encoding import encode_value, quote_name, unfolded
from postroom_core.mime.mail import File, Mail
from postroom_dispatcher.transports.http_api import HttpTransport
from postroom_dispatcher.transports.recipients import nobody_accepted, only_remaining_recipients, with_refusals

EMPTY_PLACEHOLDER = " "
"""Is sent in place of an empty subject or text, which vendors refuse."""


class JsonApiTransport(HttpTransport):
    """The vendor builds the mail. It mails everyone in To, Cc and Bcc, and needs someone in To."""

    async def deliver(self, mail: Mail) -> Outcome:
        mail = only_remaining_recipients(mail)
        if mail.to or mail.cc:
            return await super().deliver(mail if mail.to else replace(mail, to=mail.cc, cc=()))
        # The mail has only blind copies. Each gets a request of its own, because they must not see each other.
        outcomes: dict[str, Outcome] = {}
        for at, address in enumerate(mail.recipients):
            outcome = await super().deliver(replace(mail, recipients=(address,), to=(Mailbox(address),), bcc=()))
            if outcome.verdict not in (Verdict.ACCEPTED, Verdict.BAD_RECIPIENT):
                if not any(earlier.verdict is Verdict.ACCEPTED for earlier in outcomes.values()):
                    return outcome
                outcomes |= dict.fromkeys(mail.recipients[at:], outcome)
                break
            outcomes[address] = outcome.recipients.get(address, outcome)
        refusals = {address: own for address, own in outcomes.items() if own.verdict is not Verdict.ACCEPTED}
        accepted = next((own for own in outcomes.values() if own.verdict is Verdict.ACCEPTED), None)
        return with_refusals(accepted, refusals) if accepted else nobody_accepted(refusals)


def mailbox_text(mailbox: Mailbox) -> str:
    return f"{quote_name(mailbox.name)} <{mailbox.address}>" if mailbox.name else mailbox.address


def header_fields(mail: Mail) -> dict[str, str]:
    return {"Message-ID": mail.rfc_message_id} | {name: unfolded(encode_value(value)) for name, value in mail.headers}


def attachments_of(mail: Mail) -> list[File]:
    # With no HTML to show it, an inline file would be hidden.
    files = [file if mail.html else replace(file, content_id=None) for file in mail.files]
    if mail.calendar:
        # No vendor has a field for an invitation.
        files.append(File("invite.ics", calendar_type(mail.calendar), mail.calendar.encode()))
    return files


def base64_content(file: File) -> str:
    return b64encode(file.content).decode()


def without_empty(fields: dict[str, object]) -> dict[str, object]:
    """Keeps False, because that switches tracking off."""
    return {name: value for name, value in fields.items() if value or value is False}
