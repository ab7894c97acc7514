"""Reads the `Name: value` lines, and the addresses, that all kinds of reports are made of."""

import re
from collections.abc import Iterable, Iterator

from postroom_core.mime.address_lists import usable_address
from postroom_core.mime.decoding import Decoder

Field = tuple[str, str]

# The look-behind makes the search try each run of characters only once.
ADDRESS = re.compile(
    r"""(?:(?<![\w.+%$&'#~=-])['.=-]{0,9}+(?=\w)|(?<=\.\.\.))(?P<address>(?:[\w.+%$&'#~=-]{1,64}+)"""
    r"""@(?:[A-Za-z0-9-]{1,63}+\.){1,20}[A-Za-z][A-Za-z0-9-]{0,62}+)"""
)
# A value also goes on in a line that is no field, because many servers do not indent a reply's later lines.
_FIELD = re.compile(r"^([A-Za-z][\w-]{0,60}+) ?:([^\n]*+(?:\n(?![A-Za-z][\w-]{0,60}+ ?:|--)[^\n]++)*+)", re.MULTILINE)
_ADDRESS_TYPE = re.compile(r"^[\w/ -]{1,20};")
# RFC 6533 writes a character of an address in this way.
_ESCAPED = re.compile(r"\\x\{([0-9A-Fa-f]{2,5})\}")


def read_fields(text: str) -> Iterator[Field]:
    """Yields each name in lower case, with its value in one line."""
    return ((found[1].lower(), " ".join(found[2].split())) for found in _FIELD.finditer(text))


def first_value(fields: Iterable[Field], key: str) -> str:
    return next((value for name, value in fields if name == key), "")


def field_address(value: str) -> str | None:
    """Reads a value such as `rfc822; <pat@example.com>`. Returns None for a pipe, a file or a local name."""
    written = Decoder().words(_ADDRESS_TYPE.sub("", value[:1000]).strip(), "a report")
    written = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), written)
    if written.startswith(("|", "/", '"|')):
        return None
    return usable_address(written.rpartition("<")[2].partition(">")[0])


def addresses_in(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (usable_address(found["address"]) for found in ADDRESS.finditer(text)))))
