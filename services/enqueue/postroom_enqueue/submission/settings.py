"""The SMTP role's settings, and its TLS context."""

import ssl
from pathlib import Path
from typing import Annotated

from pydantic import Field

from postroom.enums import Choice
from postroom_core.runtime.settings import Seconds, SettingError, Settings
from postroom_core.runtime.sockets import is_loopback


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

    def tls_context(self, host: str) -> ssl.SSLContext | None:
        if self.smtp_certificate_file is None:
            if not is_loopback(host):
                raise SettingError(
                    "POSTROOM_SMTP_CERTIFICATE_FILE is not set, and POSTROOM_HOST is not loopback: "
                    "API keys would cross the network in the clear"
                )
            if self.smtp_security is Security.TLS or self.smtp_key_file:
                raise SettingError("POSTROOM_SMTP_CERTIFICATE_FILE is not set, and TLS needs it")
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._load(context)
        return context

    def renew(self, context: ssl.SSLContext) -> None:
        """Reloads the files. They are tested first, because a half-replaced pair would leave `context` with no key."""
        self._load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        self._load(context)

    def _load(self, context: ssl.SSLContext) -> None:
        try:
            # Without a password here, OpenSSL would prompt on the terminal if the key is encrypted.
            context.load_cert_chain(self.smtp_certificate_file or "", self.smtp_key_file, password="")
        except OSError as error:
            expected = "they must be a PEM certificate and its unencrypted key"
            cause = expected if isinstance(error, ssl.SSLError) else error.strerror
            raise SettingError(
                f"cannot use POSTROOM_SMTP_CERTIFICATE_FILE and POSTROOM_SMTP_KEY_FILE: {cause}"
            ) from None
