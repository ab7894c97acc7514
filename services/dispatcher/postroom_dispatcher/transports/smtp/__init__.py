"""Sends through any SMTP server."""

from postroom_dispatcher.transports.smtp.transport import SmtpTransport

__all__ = ["SmtpTransport"]
