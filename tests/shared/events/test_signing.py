"""The expected signatures were computed with `openssl dgst -sha256 -mac HMAC`."""

import pytest

from postroom_core.events.signing import read_keys, sign
from postroom_core.runtime.credentials import CredentialError, Credentials

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"


def keys(value):
    return read_keys(Credentials({"EMAIL_SECRET": value}, ["EMAIL_*"]), "EMAIL_SECRET")


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        (b'{"test": 2432232314}', "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
        (b"\xff\xfe\x00", "v1,3jg4eW7u8bRdDDGq2uq+cH74GMn0QRxtzvZDV5Akycg="),
    ],
    ids=["text", "not UTF-8"],
)
def test_a_signature_equals_one_computed_elsewhere(body, signature):
    assert sign(*keys(SECRET), "msg_p5jXN8AQM9LWM0D4loKWxJek", "1614265330", body) == signature


def test_a_secret_needs_neither_prefix_nor_padding_and_may_be_one_of_several():
    assert keys("whsec_b2xkZXI=, bmV3ZXI,") == [b"older", b"newer"]


@pytest.mark.parametrize("value", ["whsec_", "whsec_not base64!", f"{SECRET},whsec_a-b_"])
def test_a_mistyped_secret_is_refused(value):
    with pytest.raises(CredentialError, match="whsec_ and base64"):
        keys(value)
