"""What a package needs in order to add a kind of provider through an entry point."""

from postroom.credentials import CredentialError, Credentials
from postroom.delivery.outcome import Outcome, Verdict
from postroom.email.mail import File, Mail, Mailbox
from postroom.email.mime import build_mime
from postroom.email.provider import Provider
from postroom.email.transport import Transport

__all__ = [
    "CredentialError",
    "Credentials",
    "File",
    "Mail",
    "Mailbox",
    "Outcome",
    "Provider",
    "Transport",
    "Verdict",
    "build_mime",
]
