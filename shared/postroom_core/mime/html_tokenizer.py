"""Splits HTML into tags and text as a browser would, in one pass.

It is written by hand because the standard library's parser gives no positions inside a tag, and takes quadratic time
on some broken input.
"""

import re
from collections.abc import Iterator
from html import unescape
from html.entities import html5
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
_LONG_REFERENCE = re.compile(r"&#[0-9]{10,}")
_REFERENCE = re.compile(r"&(#?[0-9A-Za-z]++;)")


class HtmlToken(NamedTuple):
    kind: Literal["text", "open", "close", "comment", "raw", "unfinished"]
    name: str
    source: str
    start: int


def tokenize(html: str) -> Iterator[HtmlToken]:
    """Joining the sources of the tokens gives `html` again. A `raw` token is a script or style tag with its content."""
    position = 0
    while match := _MARKUP.search(html, position):
        start, source = match.start(), match[0]
        if start > position:
            yield HtmlToken("text", "", html[position:start], position)
        position = match.end()
        slash, name, closed = match.groups()
        if name is None:
            finished = source.endswith(("-->", "--!>") if source.startswith("<!--") else ">")
            yield HtmlToken("comment" if finished else "unfinished", "", source, start)
            continue
        name = name.lower()
        if not closed:
            yield HtmlToken("unfinished", name, source, start)
        elif slash or name not in _RAW_ENDS:
            yield HtmlToken("close" if slash else "open", name, source, start)
        elif end := _RAW_ENDS[name].search(html, position):
            yield HtmlToken("raw", name, html[start : end.start()], start)
            position = end.start()
        else:
            yield HtmlToken("unfinished", name, html[start:], start)
            return
    if position < len(html):
        yield HtmlToken("text", "", html[position:], position)


def attribute_matches(tag: HtmlToken) -> Iterator[re.Match[str]]:
    """Group 1 is the name; group 2 is the value with its quotes, or None."""
    return _ATTRIBUTE.finditer(tag.source, len(tag.name) + 1)


def attributes(tag: HtmlToken) -> dict[str, str]:
    """Returns the attributes by name. Character references in their values are not decoded."""
    found: dict[str, str] = {}
    for match in attribute_matches(tag):
        found.setdefault(match[1].lower(), unquoted(match[2] or ""))
    return found


def unquoted(value: str) -> str:
    return value[1:-1] if value.startswith(('"', "'")) else value


def unescape_text(text: str) -> str:
    # `unescape` raises on a number with thousands of digits. No valid code point has more than seven.
    return unescape(_LONG_REFERENCE.sub("&#65533", text)) if "&" in text else text


def unescape_url(href: str) -> str:
    """Decodes only references that end in a semicolon, so that `&reg` in `?id=1&region=eu` stays as it is."""
    return _REFERENCE.sub(lambda one: unescape_text(one[0]) if one[1][0] == "#" else html5.get(one[1], one[0]), href)


def body_span(html: str) -> tuple[int, int]:
    """Returns where the visible content starts and ends, which is where a preheader and a footer are inserted."""
    start, end = 0, len(html)
    for token in tokenize(html):
        if (token.kind, token.name) in (("open", "body"), ("open", "html"), ("close", "head")) or (
            token.kind == "comment" and token.source[:9].lower() == "<!doctype"
        ):
            start = token.start + len(token.source)
        elif token.kind == "unfinished" or (token.kind == "close" and token.name in ("body", "html")):
            end = token.start
            break
    return start, end
