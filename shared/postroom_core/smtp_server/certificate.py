"""A server's TLS certificate, which is read again while the server runs."""

import ssl
from pathlib import Path

from postroom_core.runtime.settings import SettingError


class Certificate:
    def __init__(self, certificate_file: Path, key_file: Path | None, prefix: str) -> None:
        """`prefix` begins the names of the files' settings, for the error message."""
        self._certificate_file = certificate_file
        self._key_file = key_file
        self._prefix = prefix
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._load(self.context)

    def renew(self) -> None:
        """Reloads the files. They are tested first, because a half-replaced pair would leave `context` with no key."""
        self._load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        self._load(self.context)

    def _load(self, context: ssl.SSLContext) -> None:
        try:
            # Without a password here, OpenSSL would prompt on the terminal if the key is encrypted.
            context.load_cert_chain(self._certificate_file, self._key_file, password="")
        except OSError as error:
            expected = "they must be a PEM certificate and its unencrypted key"
            cause = expected if isinstance(error, ssl.SSLError) else error.strerror
            raise SettingError(
                f"cannot use {self._prefix}_CERTIFICATE_FILE and {self._prefix}_KEY_FILE: {cause}"
            ) from None
