"""The SMTP role's settings, and its certificate."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from postroom.enums import Choice
from postroom_core.runtime.settings import Seconds, SettingError, Settings
from postroom_core.runtime.sockets import is_loopback
from postroom_core.smtp_server.certificate import Certificate


class Security(Choice):
    STARTTLS = "starttls"
    TLS = "tls"


class SmtpSettings(Settings, frozen=True):
    smtp_security: Security = Security.STARTTLS
    smtp_certificate_file: Path | None = None
    smtp_key_file: Path | None = None
    """This is needed unless the certificate's file holds the key too."""
    smtp_max_connections: Annotated[int, Field(ge=1, le=10_000)] = 100
    # RFC 5321, 4.5.3.2.7.
    smtp_idle_seconds: Seconds = 300

    def certificate(self, host: str) -> Certificate | None:
        if self.smtp_certificate_file is None:
            if not is_loopback(host):
                raise SettingError(
                    "POSTROOM_SMTP_CERTIFICATE_FILE is not set, and POSTROOM_HOST is not loopback: "
                    "API keys would cross the network in the clear"
                )
            if self.smtp_security is Security.TLS or self.smtp_key_file:
                raise SettingError("POSTROOM_SMTP_CERTIFICATE_FILE is not set, and TLS needs it")
            return None
        return Certificate(self.smtp_certificate_file, self.smtp_key_file, "POSTROOM_SMTP")
