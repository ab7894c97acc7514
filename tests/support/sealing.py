"""Seals commands as a producer with a JOSE library of its own would."""

from joserfc import jwe
from joserfc.jwk import ECKey

from postroom_core.intake.sealing_keys import public_key
from postroom_core.runtime.resources import Runtime
from tests.support.harness import encoded

JOSE = {"content_type": "application/jose"}


def jwk_of(secret_keys):
    return public_key(Runtime({"POSTROOM_SECRET_KEYS": secret_keys}).keyring).model_dump()


def seal(command, jwk, **header):
    """A header member that is given as None is left out."""
    header = {"alg": jwk["alg"], "enc": "A256GCM", "kid": jwk["kid"]} | header
    header = {name: value for name, value in header.items() if value is not None}
    registry = jwe.JWERegistry(algorithms=[header["alg"], header["enc"], "DEF"], strict_check_header=False)
    return jwe.encrypt_compact(header, encoded(command), ECKey.import_key(jwk), registry=registry).encode()
