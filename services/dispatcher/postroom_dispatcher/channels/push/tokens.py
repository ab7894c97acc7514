"""The signed tokens (JWT) that Apple and Google ask for."""

import base64
from collections.abc import Mapping

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from pydantic_core import to_json

from postroom_core.runtime.credentials import CredentialError
from postroom_dispatcher.private_keys import read_private_key


def _base64(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")


def signed_token(algorithm: str, pem: str, key_id: str | None, claims: Mapping[str, object], variable: str) -> str:
    """ES256 or RS256. `variable` is where the key came from, for the error."""
    key = read_private_key(pem)
    header = {"alg": algorithm, "typ": "JWT"} | ({"kid": key_id} if key_id else {})
    signed = _base64(to_json(header)) + b"." + _base64(to_json(claims))
    if algorithm == "ES256" and isinstance(key, ec.EllipticCurvePrivateKey) and key.key_size == 256:
        signature = b"".join(
            part.to_bytes(32) for part in decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
        )
    elif algorithm == "RS256" and isinstance(key, rsa.RSAPrivateKey):
        signature = key.sign(signed, padding.PKCS1v15(), hashes.SHA256())
    else:
        raise CredentialError(f"{variable} does not hold a private key for {algorithm} in PEM form")
    return (signed + b"." + _base64(signature)).decode()
