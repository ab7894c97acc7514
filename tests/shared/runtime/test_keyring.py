import os

import pytest

from postroom_core.runtime.keyring import KeyRing, UnsealError

OLD, NEW = os.urandom(32), os.urandom(32)


def test_the_first_key_writes_and_all_read():
    rotated = KeyRing([NEW, OLD]).subkeys("body")
    assert rotated.open(KeyRing([OLD]).subkeys("body").seal(b"old", 1), 1) == b"old"
    assert KeyRing([NEW]).subkeys("body").open(rotated.seal(b"new", 1), 1) == b"new"


@pytest.mark.parametrize(("keys", "purpose", "row"), [([NEW], "body", 1), ([OLD], "other", 1), ([OLD], "body", 2)])
def test_sealed_data_opens_only_with_its_key_purpose_and_row(keys, purpose, row):
    sealed = KeyRing([OLD]).subkeys("body").seal(b"text", 1)
    with pytest.raises(UnsealError):
        KeyRing(keys).subkeys(purpose).open(sealed, row)


def test_any_change_or_cut_is_noticed():
    keys = KeyRing([OLD]).subkeys("body")
    sealed = keys.seal(b"text", 1)
    for at in range(len(sealed)):
        for damaged in (sealed[:at], sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :]):
            with pytest.raises(UnsealError):
                keys.open(damaged, 1)
