"""Recognising a person's address in other text."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import idna

from postroom_core.runtime.addresses import address_key

ERASED = "[erased]"
ERASED_ADDRESS = "erased@erased.invalid"

# Thai, Chinese, Japanese and Korean put no space between their words and an address.
_LETTER = r"[^\W_\u0e00-\u0e7f\u2e80-\ud7af\uf900-\ufaff\uff66-\uff9f]"
_AFTER_AN_ESCAPE = r"(?<=%[0-9a-f]{2})|(?<=\\u[0-9a-f]{4})|(?<=\\[nrt])"


def spellings(address: str) -> set[str]:
    """As typed and as compared, with either form of its domain; each also as in a URL, HTML, JSON and Markdown."""
    key = address_key(address)
    plain = {address, key}
    local_part, _, domain = key.rpartition("@")
    with suppress(UnicodeError):
        plain.add(f"{local_part}@{idna.decode(domain)}")
    in_html = {one.replace("&", "&amp;").replace("'", mark) for one in plain for mark in ("&#x27;", "&#39;")}
    escaped = {form for one in plain for form in (quote(one, safe=""), json.dumps(one)[1:-1], one.replace("_", r"\_"))}
    return {form.lower() for form in plain | in_html | escaped}


class Mentions:
    """`pat@example.com` is not mentioned in `expat@`, `jo_pat@` or `@example.com.au`, which are other people's.

    With `in_keys` it is in `welcome-pat@example.com-2`, as that is how producers build idempotency keys.
    """

    def __init__(self, addresses: Iterable[str], *, in_keys: bool = False) -> None:
        self._spellings = sorted({form for address in addresses for form in spellings(address)})
        any_form = "|".join(map(re.escape, self._spellings))
        joiner, longer_domain = (r"\.", r"\.[a-z]") if in_keys else (r"[._+'-]", r"(?:-[a-z0-9-]{1,63})?\.[a-z]")
        starts = rf"(?:(?<!{_LETTER})(?<!{_LETTER}{joiner})|{_AFTER_AN_ESCAPE})"
        self._pattern = re.compile(rf"{starts}(?:{any_form})(?!{_LETTER}|{longer_domain})", re.IGNORECASE)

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
        if not (isinstance(value, str) and self.found_in(value)):
            return value
        # Never longer than it was: what still waits is checked against its limits again.
        return self._pattern.sub(lambda found: ERASED if len(found[0]) >= len(ERASED) else "[…]", value)
