"""Seals a message to Postroom's public key, as a compact JWE (RFC 7516)."""

import json
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from postroom.errors import PostroomError

JSON = "application/json"
JOSE = "application/jose"
KEY_VARIABLE = "POSTROOM_SEALING_KEY"
CURVE = "P-256"
ALGORITHM = "ECDH-ES+A256KW"
ENCRYPTION = "A256GCM"

PublicJwk = str | Mapping[str, Any]
"""What `postroom sealing-key` prints, as text or parsed."""


class Payload(NamedTuple):
    body: bytes
    content_type: str = JSON


class Sealer:
    def __init__(self, jwk: str, name: str) -> None:
        """`name` says in an error where the key came from. No error quotes the key, which may be a private one."""
        # This import is here so that a producer without a key does not spend time on loading cryptography.
        from joserfc.errors import JoseError
        from joserfc.jwk import ECKey

        try:
            members = json.loads(jwk)
            if "d" in members:
                raise PostroomError(f"{name} holds a private key; give it what `postroom sealing-key` prints")
            if (members["kty"], members["crv"], members.get("use", "enc")) != ("EC", CURVE, "enc"):
                raise ValueError
            self._key = ECKey.import_key({member: members[member] for member in ("kty", "crv", "x", "y")})
        except (JoseError, KeyError, TypeError, ValueError):
            raise PostroomError(f"{name} is wrong: it must be the JWK that `postroom sealing-key` prints") from None
        self.kid = self._key.thumbprint()
        # The id is the key's thumbprint, so this finds a key that is valid but was put together from two.
        if members.get("kid", self.kid) != self.kid:
            raise PostroomError(f"{name} is wrong: its kid is not the one that `postroom sealing-key` gives this key")

    def seal(self, plain: bytes) -> bytes:
        from joserfc.jwe import encrypt_compact

        return encrypt_compact({"alg": ALGORITHM, "enc": ENCRYPTION, "kid": self.kid}, plain, self._key).encode()


_cached_sealer = lru_cache(maxsize=8)(Sealer)


def choose_sealer(argument: PublicJwk | None, environ: Mapping[str, str] = os.environ) -> Sealer | None:
    """Returns None only if there is no key at all. An empty one is an error, since a failed script leaves that."""
    if argument is not None:
        return _cached_sealer(json.dumps(dict(argument)) if isinstance(argument, Mapping) else argument, "sealing_key")
    if (variable := environ.get(KEY_VARIABLE)) is None:
        return None
    if not variable.strip():
        raise PostroomError(f"{KEY_VARIABLE} is empty; give it what `postroom sealing-key` prints, or unset it")
    return _cached_sealer(variable, KEY_VARIABLE)


def to_payload(plain: bytes, sealer: Sealer | None) -> Payload:
    return Payload(sealer.seal(plain), JOSE) if sealer else Payload(plain)
