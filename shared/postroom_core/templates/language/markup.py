"""Splits HTML into tags and text as a browser would, in one pass.

The standard library's parser gives no positions inside a tag, and takes quadratic time on some broken input.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

VOID_ELEMENTS = frozenset(
    {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
)

_SPACE = r"[ \t\n\r\f]"
_VALUE = r""""[^"]*+"?|'[^']*+'?|[^ \t\n\r\f>]*+"""
_ATTRIBUTE = re.compile(rf"([^ \t\n\r\f/>][^ \t\n\r\f/>=]*+)(?:{_SPACE}*+={_SPACE}*+({_VALUE}))?")
_MARKUP = re.compile(
    rf"<(/?)([a-zA-Z][^ \t\n\r\f/>]*+)(?>(?:[^>=]+|={_SPACE}*(?:{_VALUE}))*)(>?)"
    r"|<!--(?:-?>|.*?(?:--!?>|\Z))|<[!?/][^>]*+>?",
    re.DOTALL,
)
_RAW_ENDS = {name: re.compile(rf"</{name}[ \t\n\r\f/>]", re.IGNORECASE) for name in ("script", "style")}


class Piece(NamedTuple):
    kind: Literal["text", "open", "close", "comment", "raw", "unfinished"]
    name: str
    source: str
    start: int


def pieces(html: str) -> Iterator[Piece]:
    """Their sources add up to `html`."""
    position = 0
    while match := _MARKUP.search(html, position):
        start, source = match.start(), match[0]
        if start > position:
            yield Piece("text", "", html[position:start], position)
        position = match.end()
        slash, name, closed = match.groups()
        if name is None:
            finished = source.endswith(("-->", "--!>") if source.startswith("<!--") else ">")
            yield Piece("comment" if finished else "unfinished", "", source, start)
            continue
        name = name.lower()
        if not closed:
            yield Piece("unfinished", name, source, start)
        elif slash or name not in _RAW_ENDS:
            yield Piece("close" if slash else "open", name, source, start)
        elif end := _RAW_ENDS[name].search(html, position):
            yield Piece("raw", name, html[start : end.start()], start)
            position = end.start()
        else:
            yield Piece("unfinished", name, html[start:], start)
            return
    if position < len(html):
        yield Piece("text", "", html[position:], position)


def attribute_matches(tag: Piece) -> Iterator[re.Match[str]]:
    """Group 1 is the name; group 2 is the value with its quotes, or None."""
    return _ATTRIBUTE.finditer(tag.source, len(tag.name) + 1)


def attributes(tag: Piece) -> dict[str, str]:
    """Character references are left as they are."""
    found: dict[str, str] = {}
    for match in attribute_matches(tag):
        value = match[2] or ""
        found.setdefault(match[1].lower(), value[1:-1] if value.startswith(('"', "'")) else value)
    return found


def body_span(html: str) -> tuple[int, int]:
    """Where something can be put so that it shows first, and last."""
    start, end = 0, len(html)
    for piece in pieces(html):
        if (piece.kind, piece.name) in (("open", "body"), ("open", "html"), ("close", "head")) or (
            piece.kind == "comment" and piece.source[:9].lower() == "<!doctype"
        ):
            start = piece.start + len(piece.source)
        elif piece.kind == "unfinished" or (piece.kind == "close" and piece.name in ("body", "html")):
            end = piece.start
            break
    return start, end
