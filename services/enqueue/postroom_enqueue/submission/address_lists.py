"""Parses the mailboxes in a From, To, Cc or Reply-To header leniently. Intake validates the addresses later."""

import re
from dataclasses import dataclass, field

from postroom_enqueue.submission.charsets import ENCODED_WORD, decode_words

_TOKEN = re.compile(
    r'(?P<quoted>"(?:[^"\\]|\\.)*+")'
    r'|<(?P<address>(?:"(?:[^"\\]|\\.)*+")?[^<>]*+)>'
    r"|\((?P<comment>(?:[^()\\]|\\.|\([^()]*+\))*+)\)"
    r"|(?P<separator>[,;:])"
    # An encoded word is one token, whatever commas or brackets a careless program left in it.
    rf"|{ENCODED_WORD}|\[[^\[\]]*+\]|\\.|.",
    re.DOTALL,
)
_QUOTED_PAIR = re.compile(r"\\(.)")


@dataclass(slots=True)
class _Item:
    written: list[str] = field(default_factory=list)
    """The text outside angle brackets and comments."""
    name: list[str] = field(default_factory=list)
    comment: str = ""
    address: str | None = None
    has_at_sign: bool = False

    @property
    def is_bare_address(self) -> bool:
        return self.address is None and self.has_at_sign


def read_mailboxes(header: str, where: str) -> list[dict[str, str]]:
    """Expands a group to its members. An entry without an @, such as `undisclosed-recipients`, is skipped."""
    mailboxes = []
    for item in _items(header):
        if item.address is None:
            address, name = "".join(item.written), item.comment
        else:
            address, name = item.address, "".join(item.name)
        if "@" in address:
            mailboxes.append({"name": decode_words(name.strip(), where), "address": address.strip()})
    return mailboxes


def _items(header: str) -> list[_Item]:
    items, has_groups = [_Item()], ";" in header
    for token in _TOKEN.finditer(header):
        item = items[-1]
        if token["separator"] == ":" and item.address is None and not item.is_bare_address and has_groups:
            items[-1] = _Item()
        elif token["separator"] in (",", ";"):
            items.append(_Item())
        elif token["address"] is not None:
            if item.address is not None:
                items.append(item := _Item())
            item.address = token["address"]
            _rejoin_name(items)
        elif token["comment"] is not None:
            item.comment = _QUOTED_PAIR.sub(r"\1", token["comment"])
            # Strictly this is a comment, but whoever wrote `Ada (Billing) <ada@...>` meant it to be seen.
            if item.address is None:
                item.name.append(f"({item.comment})")
        elif item.address is None or token[0].strip():
            if item.address is not None:
                items.append(item := _Item())
            item.written.append(token[0])
            item.has_at_sign |= token[0] == "@"
            item.name.append(_QUOTED_PAIR.sub(r"\1", token[0][1:-1]) if token["quoted"] else token[0])
    return items


def _rejoin_name(items: list[_Item]) -> None:
    """In `Okafor, Ada <ada@...>`, which lacks its quotes, the comma is part of the name."""
    last, before = items.pop(), []
    while items and items[-1].address is None and not items[-1].is_bare_address:
        before.append("".join(items.pop().name))
    last.name = [",".join(name for name in [*reversed(before), "".join(last.name)] if name.strip())]
    items.append(last)
