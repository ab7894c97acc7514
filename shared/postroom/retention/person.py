"""Recognising a person's address in other text."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import idna

from postroom.email.addresses import address_key

ERASED = "[erased]"
ERASED_ADDRESS = "erased@erased.invalid"


def spellings(address: str) -> set[str]:
    """As typed and as compared, with either form of its domain; each also as it stands in a URL and in JSON."""
    key = address_key(address)
    plain = {address, key}
    local_part, _, domain = key.rpartition("@")
    with suppress(UnicodeError):
        plain.add(f"{local_part}@{idna.decode(domain)}")
    return {form.lower() for one in plain for form in (one, quote(one, safe=""), json.dumps(one)[1:-1])}


class Mentions:
    """`pat@example.com` is mentioned in `welcome-pat@example.com`, but not in `expat@` or `@example.com.au`."""

    def __init__(self, addresses: Iterable[str]) -> None:
        self._spellings = sorted({form for address in addresses for form in spellings(address)})
        any_form = "|".join(map(re.escape, self._spellings))
        starts = r"(?:(?<![^\W_])(?<![^\W_]\.)|(?<=%[0-9a-f]{2})|(?<=\\u[0-9a-f]{4})|(?<=\\[nrt]))"
        self._pattern = re.compile(rf"{starts}(?:{any_form})(?![^\W_]|\.[a-z])", re.IGNORECASE)

    def found_in(self, text: str) -> bool:
        # The plain search is many times as quick, and nearly always says no.
        lower = text.lower()
        return any(form in lower for form in self._spellings) and bool(self._pattern.search(text))

    def is_whole(self, text: str) -> bool:
        return text.lower() in self._spellings

    def blanked(self, value: Any) -> Any:
        """A text, or JSON data with its texts, without the addresses."""
        if isinstance(value, dict):
            return {self.blanked(name): self.blanked(entry) for name, entry in value.items()}
        if isinstance(value, list):
            return [self.blanked(entry) for entry in value]
        return self._pattern.sub(ERASED, value) if isinstance(value, str) and self.found_in(value) else value
