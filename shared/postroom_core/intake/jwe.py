"""Recognises and decrypts a sealed message, which is a compact JWE (RFC 7516) of a command or an array."""

import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from joserfc.errors import JoseError
from joserfc.jwe import JWERegistry, decrypt_compact
from joserfc.jwk import ECKey
from pydantic_core import from_json

from postroom.commands import MAX_REQUEST_BYTES
from postroom.results import Refusal
from postroom.wire.sealing import JOSE

ALGORITHMS = ("ECDH-ES", "ECDH-ES+A128KW", "ECDH-ES+A192KW", "ECDH-ES+A256KW")
ENCRYPTIONS = ("A128GCM", "A192GCM", "A256GCM", "A128CBC-HS256", "A192CBC-HS384", "A256CBC-HS512")
MAX_HEADER_BYTES = 4096
# This applies to a message whose header names none of our keys.
MAX_KEYS_TRIED = 8

SEALED_SCHEMA = {
    "type": "string",
    "description": "A compact JWE of the JSON, sealed to the key from `postroom sealing-key`. "
    f"Its `alg` is one of {', '.join(ALGORITHMS)}, and its `enc` one of {', '.join(ENCRYPTIONS)}.",
}

# No JSON begins like this.
_START = re.compile(rb"\s*+[\w-]++\.[\w-]*+\.")
_SEGMENTS = re.compile(rb"([\w-]{1,%d})\.[\w-]{0,128}\.[\w-]{1,32}\.[\w-]*+\.[\w-]{1,64}" % MAX_HEADER_BYTES)


def sealed_size(plain_bytes: int) -> int:
    """Returns the most that a JWE of so many bytes takes: its header, four bytes for three, and the small segments."""
    return MAX_HEADER_BYTES + plain_bytes * 4 // 3 + 1024


class _Registry(JWERegistry):
    max_protected_header_length = MAX_HEADER_BYTES
    max_ciphertext_length = sealed_size(MAX_REQUEST_BYTES)


# The standard says to ignore an unknown header member, unless `crit` names it.
_REGISTRY = _Registry(algorithms=ALGORITHMS + ENCRYPTIONS, strict_check_header=False)


class Opened(NamedTuple):
    kid: str
    plain: bytes


def is_jose(content_type: str | None) -> bool:
    return (content_type or "").partition(";")[0].strip().lower() == JOSE


def is_sealed(body: bytes, content_type: str | None = None) -> bool:
    """It goes by the body too, since an outbox row has no content type and a producer may forget to set one."""
    return is_jose(content_type) or _START.match(body) is not None


def decrypt(body: bytes, keys: Mapping[str, ECKey]) -> Opened | None:
    """Returns None if the message may be for a key that is not among these. Raises `Refusal` if no key could help."""
    body = body.strip()
    kid = _check_header(body)
    for candidate in [kid] if kid in keys else islice(keys, MAX_KEYS_TRIED):
        # For a malformed member of the header, the library lets several built-in errors through.
        with suppress(JoseError, KeyError, TypeError, ValueError):
            return Opened(candidate, decrypt_compact(body, keys[candidate], registry=_REGISTRY).plaintext or b"")
    if kid in keys:
        raise _invalid("cannot be decrypted with the key that it names, so it was altered or wrongly made")
    return None


def _check_header(body: bytes) -> str:
    """Returns the id of the key that the header names, or an empty string."""
    header = None
    if segments := _SEGMENTS.fullmatch(body):
        with suppress(ValueError):
            header = from_json(urlsafe_b64decode(segments[1] + b"=="))
    if not isinstance(header, dict):
        raise _invalid(f"must be a compact JWE with a header of at most {MAX_HEADER_BYTES:,} bytes")
    for member, allowed in (("alg", ALGORITHMS), ("enc", ENCRYPTIONS)):
        if header.get(member) not in allowed:
            raise _invalid(f"must have one of these as its `{member}`: {', '.join(allowed)}")
    # Compressed content could grow far beyond the limits, and its length would give away what it holds.
    for member in ("zip", "crit"):
        if member in header:
            raise _invalid(f"cannot have `{member}` in its header")
    if not isinstance(header.get("epk"), dict) or not isinstance(kid := header.get("kid", ""), str):
        raise _invalid("needs a key as its `epk`, and a string as its `kid` if it has one")
    return kid


def _invalid(problem: str) -> Refusal:
    return Refusal.because("invalid_seal", None, f"a sealed message {problem}")
