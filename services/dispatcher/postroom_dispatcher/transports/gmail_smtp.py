"""Gmail and Google Workspace over SMTP."""

from postroom_dispatcher.transports.smtp import SmtpTransport


class GmailSmtpTransport(SmtpTransport):
    default_host = "smtp.gmail.com"
