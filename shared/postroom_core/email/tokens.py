"""The signed tokens that tie a bounce or a reply to the mail that caused it.

A token is 32 characters of lower-case base32, because mail servers may change the case of an address. It holds the
message's id (6 bytes), the recipient's position (2), a hash of the Message-ID (2) and a MAC (10).
"""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.runtime.keyring import KeyRing
from postroom_core.suppressions.lasting_keys import all_token_keys, token_keys

BOUNCE_ADDRESS_REFUSED = "bounce_address_refused"
"""The code of an attempt that was accepted only with the sender's own address in the envelope."""

_MAC_BYTES = 10
_ANY_POSITION = 0xFFFF
_TOKEN = re.compile(r"[a-z2-7]{32}")
_TOKEN_IN_TEXT = re.compile(rf"(?:\+|bounce:\s*+)({_TOKEN.pattern})\b")


class Purpose(StrEnum):
    """The value is signed with the token, and begins the local part of its address."""

    BOUNCE = "bounce"
    REPLY = "reply"


@dataclass(frozen=True, slots=True)
class Token:
    purpose: Purpose
    message_id: int
    position: int | None
    """The position of the only recipient who was given it. It is None if all of them were."""
    check: bytes

    @classmethod
    def of(cls, purpose: Purpose, message_id: int, rfc_message_id: str, position: int | None = None) -> Self:
        return cls(purpose, message_id, position, _check(rfc_message_id))

    def belongs_to(self, rfc_message_id: str) -> bool:
        """After a database has been restored from a backup, another mail may have taken the token's id."""
        return self.check == _check(rfc_message_id)


def _check(rfc_message_id: str) -> bytes:
    return hashlib.sha256(rfc_message_id.encode()).digest()[:2]


def _mac(key: bytes, purpose: Purpose, fields: bytes) -> bytes:
    return hmac.digest(key, purpose.encode() + fields, "sha256")[:_MAC_BYTES]


class TokenSigner:
    def __init__(self, keyring: KeyRing) -> None:
        self._key = token_keys(keyring)[0]

    def sign(self, token: Token) -> str:
        position = _ANY_POSITION if token.position is None else token.position
        fields = token.message_id.to_bytes(6) + position.to_bytes(2) + token.check
        return base64.b32encode(fields + _mac(self._key, token.purpose, fields)).decode().lower()

    def address(self, token: Token, domain: str) -> str:
        """With a plus sign, most servers can deliver all of these addresses to one mailbox."""
        return f"{token.purpose}+{self.sign(token)}@{domain}"


@dataclass(frozen=True, slots=True)
class TokenReader:
    keys: Sequence[bytes]

    @classmethod
    async def load(cls, connection: AsyncConnection, keyring: KeyRing) -> Self:
        """Also reads the tokens of keys that have left the ring."""
        return cls(list(await all_token_keys(connection, keyring)))

    def read(self, purpose: Purpose, text: str) -> Token | None:
        """Returns None for a token that was altered, made elsewhere or made for the other purpose."""
        if not _TOKEN.fullmatch(text := text.lower()):
            return None
        data = base64.b32decode(text, casefold=True)
        fields, mac = data[:-_MAC_BYTES], data[-_MAC_BYTES:]
        if not any(hmac.compare_digest(mac, _mac(key, purpose, fields)) for key in self.keys):
            return None
        position = int.from_bytes(fields[6:8])
        return Token(purpose, int.from_bytes(fields[:6]), None if position == _ANY_POSITION else position, fields[8:])

    def find_in(self, text: str) -> Iterator[Token]:
        """Yields the valid tokens of the addresses and the signed headers that the text quotes."""
        for found in _TOKEN_IN_TEXT.finditer(text.lower()):
            yield from filter(None, (self.read(purpose, found[1]) for purpose in Purpose))

    def read_address(self, address: str) -> Token | None:
        """The domain is not checked, so mail that was sent before a domain was changed can still be answered."""
        text = address.rpartition("@")[0].rpartition("+")[2]
        return self.read(Purpose.BOUNCE, text) or self.read(Purpose.REPLY, text)
