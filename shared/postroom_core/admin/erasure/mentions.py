"""Finds a person's address in text, and blanks it."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any
from urllib.parse import quote

import idna

from postroom.addresses import address_key
from postroom.wire.encoding import exact_json
from postroom_core.mime.searchable import searchable_texts
from postroom_core.runtime.keyring import KeyRing

ERASED = "[erased]"
ERASED_ADDRESS = "erased@erased.invalid"

# Thai, Chinese, Japanese and Korean put no space between their words and an address.
_LETTER = r"[^\W_\u0e00-\u0e7f\u2e80-\ud7af\uf900-\ufaff\uff66-\uff9f]"
_AFTER_AN_ESCAPE = r"(?<=%[0-9a-f]{2})|(?<=\\u[0-9a-f]{4})|(?<=\\[nrt])"


def spellings(address: str) -> set[str]:
    """Returns the address as typed and normalised, with both forms of its domain, and escaped in the usual ways."""
    key = address_key(address)
    plain = {address, key}
    local_part, _, domain = key.rpartition("@")
    with suppress(UnicodeError):
        plain.add(f"{local_part}@{idna.decode(domain)}")
    in_html = {one.replace("&", "&amp;").replace("'", mark) for one in plain for mark in ("&#x27;", "&#39;")}
    escaped = {form for one in plain for form in (quote(one, safe=""), json.dumps(one)[1:-1], one.replace("_", r"\_"))}
    return {form.lower() for form in plain | in_html | escaped}


class Mentions:
    """Finds some addresses in text, but not inside longer ones, which belong to other people.

    So `pat@example.com` is not found in `expat@example.com`, `jo_pat@example.com` or `pat@example.com.au`. With
    `in_keys` it is found in `welcome-pat@example.com-2`, because producers build idempotency keys like that.
    """

    def __init__(self, addresses: Iterable[str], *, in_keys: bool = False) -> None:
        self._spellings = sorted({form for address in addresses for form in spellings(address)})
        any_form = "|".join(map(re.escape, self._spellings))
        joiner, longer_domain = (r"\.", r"\.[a-z]") if in_keys else (r"[._+'-]", r"(?:-[a-z0-9-]{1,63})?\.[a-z]")
        starts = rf"(?:(?<!{_LETTER})(?<!{_LETTER}{joiner})|{_AFTER_AN_ESCAPE})"
        self._pattern = re.compile(rf"{starts}(?:{any_form})(?!{_LETTER}|{longer_domain})", re.IGNORECASE)

    def found_in(self, text: str) -> bool:
        # The plain search is many times faster than the pattern, and nearly always finds nothing.
        lower = text.lower()
        return any(form in lower for form in self._spellings) and bool(self._pattern.search(text))

    def found_in_mail(self, raw: bytes) -> bool:
        """This can take seconds, so call it in a worker process."""
        return any(map(self.found_in, searchable_texts(raw)))

    def is_whole(self, text: str) -> bool:
        return text.lower() in self._spellings

    def blanked(self, value: Any) -> Any:
        """Returns the text, or the JSON data, with the addresses replaced."""
        if isinstance(value, dict):
            return {self.blanked(name): self.blanked(entry) for name, entry in value.items()}
        if isinstance(value, list):
            return [self.blanked(entry) for entry in value]
        if not (isinstance(value, str) and self.found_in(value)):
            return value
        # The text must not grow, because waiting work is checked against its limits again.
        return self._pattern.sub(lambda found: ERASED if len(found[0]) >= len(ERASED) else "[…]", value)


class Blanker:
    """Blanks addresses in the fields of a command, which may yet be carried out."""

    def __init__(self, keyring: KeyRing, addresses: Sequence[str]) -> None:
        self.in_words, self.in_keys = Mentions(addresses), Mentions(addresses, in_keys=True)
        self._hashing = keyring.subkeys("erased_key")

    def blanked(self, fields: dict[str, Any]) -> dict[str, Any]:
        blanked: dict[str, Any] = self.in_words.blanked(fields)
        for name in ("idempotency_key", "dedup_key"):
            if isinstance(key := fields.get(name), str) and self.in_keys.found_in(key):
                # Two people's keys could be equal once blanked, and one command would be dropped as a repeat.
                blanked[name] = f"erased:{self._hashing.digest(key.encode())[:16].hex()}"
        return blanked

    def blanked_json(self, plain: bytes) -> bytes:
        fields = json.loads(plain, parse_float=Decimal)
        blanked = self.blanked(fields)
        return plain if blanked == fields else exact_json(blanked)
