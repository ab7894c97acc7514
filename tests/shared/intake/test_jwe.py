import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from itertools import product

import pytest
from joserfc.jwk import ECKey

from postroom.results import Refusal
from postroom_core.intake.jwe import ALGORITHMS, ENCRYPTIONS, MAX_KEYS_TRIED, decrypt, is_sealed
from postroom_core.intake.sealing_keys import ring_keys
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from tests.support.sealing import jwk_of, seal

RING = [generate_key() for _ in range(MAX_KEYS_TRIED + 1)]
KEYS = ring_keys(Runtime({"POSTROOM_SECRET_KEYS": ",".join(RING)}).keyring)
JWK = jwk_of(RING[1])


def with_header(sealed, **members):
    header, rest = sealed.split(b".", 1)
    changed = json.loads(urlsafe_b64decode(header + b"==")) | members
    return urlsafe_b64encode(json.dumps(changed).encode()).rstrip(b"=") + b"." + rest


def test_a_secret_key_always_yields_the_same_public_key():
    jwk = jwk_of("A" * 43 + "=")
    assert jwk["kid"] == ECKey.import_key(jwk).thumbprint() == "6tgSxJsvMGlrrtf63zl-Rc631JBm4-tpwb6TVUjsIm4"
    assert sorted(jwk) == ["alg", "crv", "kid", "kty", "use", "x", "y"]


def test_every_algorithm_that_fits_the_key_opens_with_or_without_its_id():
    for alg, enc, kid in product(ALGORITHMS, ENCRYPTIONS, (JWK["kid"], None, "our-own-label")):
        sealed = seal(b"{}", JWK, alg=alg, enc=enc, kid=kid, cty="json", apu="c2hvcA", unknown=1)
        assert is_sealed(sealed)
        assert decrypt(sealed + b"\n", KEYS) == (JWK["kid"], b"{}")
    assert not any(map(is_sealed, (b"", b'"a.b.c.d.e"', b"1.5", b'{"a.b.c": 1}', b" []")))


def test_only_so_many_keys_are_tried_for_a_message_that_names_none():
    last = jwk_of(RING[-1])
    assert decrypt(seal(b"{}", last), KEYS).plain == b"{}"
    assert decrypt(seal(b"{}", last, kid=None), KEYS) is None
    assert decrypt(seal(b"{}", jwk_of(generate_key())), KEYS) is None


def test_a_malformed_message_is_refused_with_its_fault():
    good = seal(b'{"text": "long enough to alter"}', JWK)
    point = {"kty": "EC", "crv": "P-256", "x": JWK["x"], "y": JWK["y"]}
    faults = {
        b'{"to": "pat@example.com"}': "must be a compact JWE",
        b"W10.a.b.c.d": "must be a compact JWE",
        good.rpartition(b".")[0]: "must be a compact JWE",
        with_header(good, note="x" * 4000): "header of at most 4,096 bytes",
        seal(b"{}", JWK, zip="DEF"): "cannot have `zip`",
        with_header(good, crit=["exp"]): "cannot have `crit`",
        with_header(good, alg="PBES2-HS256+A128KW"): "its `alg`",
        with_header(good, enc=["A256GCM"]): "its `enc`",
        with_header(good, kid=[]): "its `kid`",
        with_header(good, epk=None): "its `epk`",
        good[:-30] + good[-30:].swapcase(): "was altered",
        with_header(good, cty="json"): "was altered",
        with_header(good, apu=7): "was altered",
    }
    for member, value in product(point, (None, 7, [], "", "P-384", JWK["x"][::-1])):
        faults[with_header(good, epk=point | {member: value})] = "was altered"
    for body, words in faults.items():
        with pytest.raises(Refusal, match="invalid_seal") as refused:
            decrypt(body, KEYS)
        assert words in refused.value.reasons[0].message
