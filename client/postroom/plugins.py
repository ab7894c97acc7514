"""What a package needs in order to add a kind of provider, a channel or a kind of recipient through an entry point."""

from postroom.wire.tls import https_context
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.provider import Provider
from postroom_core.email.transport import Transport
from postroom_core.mime.builder import build_mime
from postroom_core.mime.mail import File, Mail
from postroom_core.notifications.channels import ChannelAccount, ChannelMessage, NotificationChannel
from postroom_core.notifications.resolvers import Resolver
from postroom_core.runtime.addresses import Mailbox
from postroom_core.runtime.credentials import CredentialError, Credentials

__all__ = [
    "Cause",
    "ChannelAccount",
    "ChannelMessage",
    "CredentialError",
    "Credentials",
    "File",
    "Mail",
    "Mailbox",
    "NotificationChannel",
    "Outcome",
    "Provider",
    "Resolver",
    "Transport",
    "Verdict",
    "build_mime",
    "https_context",
]
