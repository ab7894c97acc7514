"""Parses, compares and masks email addresses.

Quoted local parts and domains such as `.local` and `.test` are accepted: intranets and staging use them.
"""

import re
import unicodedata
from dataclasses import dataclass

import idna  # The client gets this package through httpx.

from postroom.commands import NamedAddress
from postroom.errors import PostroomError

MAX_MAILBOX_LENGTH = 1000
MAX_NAME_LENGTH = 256
MAX_ADDRESS_BYTES = 254
MAX_LOCAL_PART_BYTES = 64
MAX_DOMAIN_LENGTH = 253

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~\x80-\U0010ffff-]++"
_DOT_ATOM = re.compile(rf"{_ATOM}(?:\.{_ATOM})*+")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_ESCAPE = re.compile(r"\\(.)")
_LABEL = r"(?!-)[a-z0-9-]{1,63}+(?<!-)"
_DOMAIN = re.compile(rf"(?:{_LABEL}\.)++(?![0-9]+$){_LABEL}|localhost")
_NAME_AND_ADDRESS = re.compile(r'(.*?)<\s*+((?:"(?:[^"\\]|\\.)*+")?[^<>]*+)>', re.DOTALL)
_ADDRESS_THEN_SEPARATOR = re.compile(r"\S@[^\s,;]++\s*+[,;]")

_SEVERAL = "holds more than one address; send a list, with one address in each item"
BREAK_OR_CONTROL = re.compile(r"\r\n|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Mailbox:
    """`address` has a lower-case ASCII (IDNA) domain and its local part as it was sent."""

    address: str
    name: str = ""

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


def one_line(text: str) -> str:
    """Every line break and control character becomes a space."""
    return text if text.isprintable() else BREAK_OR_CONTROL.sub(" ", text)


class AddressError(PostroomError, ValueError):
    """The text continues a sentence that starts with the field's name, and never quotes the value."""


def parse_mailbox(value: str | NamedAddress) -> Mailbox:
    """Reads `addr`, `Name <addr>` or a name and an address."""
    if isinstance(value, str):
        name, address = _split(value)
    else:
        name, address = _split(value.address)
        name = value.name or name
    if name:
        name = one_line(name).strip()
        if len(name) > MAX_NAME_LENGTH:
            raise AddressError(f"has a name of more than {MAX_NAME_LENGTH} characters")
    return Mailbox(_parse_address(address), name)


def parse_domain(text: str) -> str:
    """Returns the lower-case ASCII form of a domain."""
    if len(text) > MAX_DOMAIN_LENGTH:
        raise AddressError(f"has a domain of more than {MAX_DOMAIN_LENGTH} characters")
    try:
        # Python's own codec follows IDNA 2003, which turns straße into strasse: somebody else's domain.
        domain = text.lower() if text.isascii() else idna.encode(text, uts46=True).decode()
    except UnicodeError:
        raise AddressError("has a domain with characters that no domain can hold") from None
    if not _DOMAIN.fullmatch(domain):
        raise AddressError("needs a domain such as example.com: letters, digits and hyphens, with dots between")
    return domain


def address_key(address: str) -> str:
    """Returns the form for comparing addresses. It keeps dots and +tags, which tell people apart outside Gmail."""
    address = address.strip()
    if address.isascii() and not address.startswith('"'):
        return address.lower()
    local_part, at, domain = address.rpartition("@")
    if (quoted := _QUOTED.fullmatch(local_part)) and _DOT_ATOM.fullmatch(bare := _ESCAPE.sub(r"\1", quoted[1])):
        local_part = bare
    try:
        domain = parse_domain(domain)
    except AddressError:
        domain = domain.lower()
    # casefold() would treat maße@ and masse@ as the same person.
    return unicodedata.normalize("NFC", local_part.lower()) + at + domain


def mask_address(address: str) -> str:
    """`pat@example.com` becomes `p***@example.com`."""
    local_part, at, domain = address.rpartition("@")
    if not at:
        return "***"
    initial = local_part[0] if len(local_part) > 2 and local_part[0].isalnum() else ""
    return f"{initial}***@{domain}"


def _split(text: str) -> tuple[str, str]:
    if len(text) > MAX_MAILBOX_LENGTH:
        raise AddressError(f"is longer than {MAX_MAILBOX_LENGTH} characters; send several addresses as a list")
    text = text.strip()
    if not text.endswith(">") or not (parts := _NAME_AND_ADDRESS.fullmatch(text)):
        return "", text
    name, address = parts[1].strip(), parts[2].strip()
    if quoted := _QUOTED.fullmatch(name):
        return _ESCAPE.sub(r"\1", quoted[1]), address
    # An unquoted comma is part of the name, as in `Okafor, Ada`, unless an address comes before it.
    if _ADDRESS_THEN_SEPARATOR.search(name) or ("@" in name and ">" in name):
        raise AddressError(_SEVERAL)
    return name, address


def _parse_address(text: str) -> str:
    local_part, at, domain = text.rpartition("@")
    if not text:
        raise AddressError("is empty")
    if not at:
        raise AddressError("is not an email address: it has no @")
    if not _DOT_ATOM.fullmatch(local_part) and not (len(local_part) > 2 and _QUOTED.fullmatch(local_part)):
        raise AddressError(_local_part_problem(local_part))
    if not local_part.isprintable():
        raise AddressError("holds a line break, a control character or an invisible character")
    if local_part.startswith(("=?", '"=?')) and "?=" in local_part:
        # Some servers decode it, and deliver to an address that was never checked against suppressions.
        raise AddressError("holds an encoded word; write the address itself")
    size = len(local_part.encode())
    if size > MAX_LOCAL_PART_BYTES:
        raise AddressError(f"has more than {MAX_LOCAL_PART_BYTES} bytes before the @")
    domain = parse_domain(domain)
    if size + 1 + len(domain) > MAX_ADDRESS_BYTES:
        raise AddressError(f"is longer than {MAX_ADDRESS_BYTES} bytes")
    return f"{local_part}@{domain}"


def _local_part_problem(local_part: str) -> str:
    if not local_part:
        return "has nothing before the @"
    if "@" in local_part:
        return _SEVERAL if re.search(r"[\s,;]", local_part) else "has more than one @"
    if " " in local_part or "<" in local_part:
        return "has a space or a bracket before the @; write a name as Name <address>"
    if "" in local_part.split("."):
        return "has a dot at the start, just before the @ or next to another dot"
    return "has a character before the @ that an address cannot hold"
