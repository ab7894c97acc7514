"""Signs mail with DKIM (RFC 6376). It handles only messages that `build_mime` wrote.

It is written by hand because dkimpy computes RSA in Python, which would hold up the event loop for every mail.
"""

import re
from base64 import b64encode
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256

from postroom_core.runtime.credentials import CredentialError, Credentials
from postroom_dispatcher.private_keys import read_private_key
from postroom_dispatcher.transports.smtp.settings import Dkim

MIN_RSA_BITS = 1024
_SIGNED_HEADERS = (
    b"from to cc reply-to subject date message-id mime-version content-type "
    b"in-reply-to references list-id list-unsubscribe list-unsubscribe-post"
).split()
# These headers are signed once more than they occur, so that adding another one breaks the signature.
_OVERSIGNED_HEADERS = b"from to cc reply-to subject list-unsubscribe".split()
_FIELD_END = re.compile(rb"\r\n(?![ \t])")
_UNEVEN_SPACE = re.compile(rb"\t[ \t]*| [ \t]+")
_SIGNATURE_LINE = 72


class DkimSigner:
    def __init__(self, dkim: Dkim, credentials: Credentials, sending_domain: str | None) -> None:
        self._selector = dkim.selector
        self._domain = dkim.domain or sending_domain
        self._key = _load_key(dkim.private_key_env, credentials)

    def sign(self, message: bytes, from_domain: str) -> bytes:
        """The signature holds no time, so a retry sends the same bytes."""
        head, _, body = message.partition(b"\r\n\r\n")
        fields = {_relaxed(field).partition(b":")[0]: _relaxed(field) for field in _FIELD_END.split(head)}
        present = [name for name in _SIGNED_HEADERS if name in fields]
        body = _UNEVEN_SPACE.sub(b" ", body).replace(b" \r\n", b"\r\n")
        header = (
            "DKIM-Signature: v=1; a=rsa-sha256; c=relaxed/relaxed;\r\n"
            f" d={self._domain or from_domain}; s={self._selector};\r\n"
            f" h={b':'.join(present + _OVERSIGNED_HEADERS).decode()};\r\n"
            f" bh={b64encode(sha256(body).digest()).decode()};\r\n b="
        ).encode()
        signed = b"\r\n".join([*(fields[name] for name in present), _relaxed(header)])
        signature = b64encode(self._key.sign(signed, PKCS1v15(), SHA256()))
        lines = [signature[start : start + _SIGNATURE_LINE] for start in range(0, len(signature), _SIGNATURE_LINE)]
        return header + b"\r\n ".join(lines) + b"\r\n" + message


def _relaxed(field: bytes) -> bytes:
    name, _, value = field.partition(b":")
    return name.lower() + b":" + b" ".join(value.split())


def _load_key(variable: str, credentials: Credentials) -> RSAPrivateKey:
    key = read_private_key(credentials.read(variable))
    if isinstance(key, RSAPrivateKey) and key.key_size >= MIN_RSA_BITS:
        return key
    raise CredentialError(f"{variable} must hold an RSA key of {MIN_RSA_BITS} bits or more, in PEM without a password")
