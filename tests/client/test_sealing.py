"""The client's side of sealing. `tests/system/test_sealed_commands.py` sends with it."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from joserfc.jwk import ECKey, RSAKey

from postroom import AsyncClient, Client, Email, PostroomError, add_to_outbox
from postroom_core.runtime.keyring import generate_key
from tests.support.sealing import jwk_of


def test_a_wrong_key_fails_before_anything_is_sent_or_written(monkeypatch):
    secret = generate_key()
    jwk, private = jwk_of(secret), ECKey.generate_key().as_dict(private=True)
    wrong = {
        " ": "is empty",
        secret: "is wrong",
        "null": "is wrong",
        "[]": "is wrong",
        json.dumps(jwk)[:-5]: "is wrong",
        json.dumps(jwk | {"x": jwk["y"]}): "is wrong",
        json.dumps(jwk | {"x": None}): "is wrong",
        json.dumps(jwk | {"use": "sig"}): "is wrong",
        json.dumps(jwk | {"kid": "other"}): "is wrong: its kid",
        json.dumps(RSAKey.generate_key().as_dict(private=False)): "is wrong",
        json.dumps(private): "holds a private key",
    }
    with closing(sqlite3.connect(":memory:")) as connection:
        for value, words in wrong.items():
            monkeypatch.setenv("POSTROOM_SEALING_KEY", value)
            for use in (
                lambda: Client("amqp://127.0.0.1/"),
                lambda: AsyncClient("http://127.0.0.1", api_key="key"),
                lambda: add_to_outbox(connection, Email(to="pat@example.com")),
            ):
                with pytest.raises(PostroomError, match=f"POSTROOM_SEALING_KEY {words}") as error:
                    use()
                assert secret not in str(error.value)
                assert private["d"] not in str(error.value)
    Client("amqp://127.0.0.1/", sealing_key=jwk)
    with pytest.raises(PostroomError, match="sealing_key is wrong"):
        Client("amqp://127.0.0.1/", sealing_key="")


def test_a_producer_without_a_key_loads_no_cryptography():
    program = "import sys, postroom; postroom.Client('amqp://127.0.0.1/'); sys.exit('cryptography' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
