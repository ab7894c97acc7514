"""Unsubscribe links. A link holds all that is needed to honour it, so it outlives its message."""

import base64
import json
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from postroom.addresses import address_key
from postroom.commands import DEFAULT_TENANT
from postroom.enums import Category
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import NetworkSettings
from postroom_core.suppressions.lasting_keys import LINK_KEY_ID_BYTES, link_key_name, link_keys, read_key

UNSUBSCRIBE_PATH = "/hooks/email/unsubscribe"
# Tokens are padded, so that their length says little about the length of the address.
_PADDED_TO = 16


@dataclass(frozen=True, slots=True)
class Link:
    address: str
    category: Category
    brand: str | None
    message_id: int
    tenant: str = DEFAULT_TENANT


class UnsubscribeLinks:
    """A token is a key's id followed by the link, encrypted with AES-SIV, which authenticates and needs no nonce."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._public_url = runtime.settings(NetworkSettings).public_url
        self._ciphers = {key_id: AESSIV(key) for key_id, key in link_keys(runtime.keyring).items()}
        self._newest = next(iter(self._ciphers))

    def url(self, address: str, category: Category, brand_name: str | None, message_id: int, tenant: str) -> str | None:
        if self._public_url is None:
            return None
        fields = [address_key(address), category, brand_name, message_id]
        # The default tenant is left out, so that every release can read its links.
        if tenant != DEFAULT_TENANT:
            fields.append(tenant)
        plain = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
        sealed = self._ciphers[self._newest].encrypt(plain + b" " * (-len(plain) % _PADDED_TO), None)
        token = base64.urlsafe_b64encode(self._newest + sealed).decode().rstrip("=")
        return f"{self._public_url}{UNSUBSCRIBE_PATH}/{token}"

    async def read(self, token: str) -> Link | None:
        """Returns None for a token that was altered, cut short or made elsewhere."""
        try:
            raw = base64.urlsafe_b64decode(token + "==")
        except ValueError:
            return None
        # Base64 decoding ignores spare bits and stray characters, so only the canonical spelling is accepted.
        if base64.urlsafe_b64encode(raw).decode().rstrip("=") != token:
            return None
        key_id, sealed = raw[:LINK_KEY_ID_BYTES], raw[LINK_KEY_ID_BYTES:]
        if key_id not in self._ciphers:
            async with self._runtime.database.autocommit() as connection:
                retired = await read_key(connection, self._runtime.keyring, link_key_name(key_id))
            if retired is None:
                return None
            self._ciphers[key_id] = AESSIV(retired)
        try:
            address, category, brand, *rest = json.loads(self._ciphers[key_id].decrypt(sealed, None))
        except InvalidTag:
            return None
        return Link(address, Category(category), brand, *rest)
