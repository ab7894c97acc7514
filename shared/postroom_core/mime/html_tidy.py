"""Rewrites a received mail's HTML as well-nested elements of a few kinds, with a bounded depth.

An HTML5 parser takes quadratic time to repair deep nesting, content between a table's rows and repeated attributes,
and it copies unclosed formatting into every later paragraph. What this module writes needs none of those repairs.
It does not make HTML safe. `sanitiser.py` does that.
"""

import re
from collections import defaultdict
from html import escape

from postroom_core.mime.decoding import Decoder
from postroom_core.mime.html_tokenizer import (
    VOID_ELEMENTS,
    HtmlToken,
    attributes,
    tokenize,
    unescape_text,
    unescape_url,
)

MAX_HTML_DEPTH = 200
MAX_HTML_TAGS = 200_000
# The time that nh3 takes to write a value can grow with the square of its length.
MAX_ATTRIBUTE_LENGTH = 16 * 1024

_HEADINGS = {f"h{level}" for level in range(1, 7)}
_TABLE_PARTS = {"thead", "tbody", "tfoot", "tr", "td", "th"}
_BLOCKS = _HEADINGS | {"address", "blockquote", "center", "div", "hr", "p", "pre", "table"}
_BLOCKS |= {"ul", "ol", "li", "dl", "dt", "dd"}
_INLINE = {"a", "abbr", "b", "bdi", "big", "br", "cite", "code", "del", "em", "font", "i", "img", "ins", "kbd", "mark"}
_INLINE |= {"q", "s", "samp", "small", "span", "strike", "strong", "sub", "sup", "tt", "u", "var", "wbr"}
ELEMENTS = frozenset(_BLOCKS | _TABLE_PARTS | _INLINE)

_BOX = {"align", "bgcolor", "height", "valign", "width"}
ATTRIBUTES = {
    "*": {"dir", "lang", "style", "title"},
    "a": {"href"},
    "blockquote": {"type"},
    "font": {"color", "face", "size"},
    "img": {"alt", "height", "src", "width"},
    "ol": {"start", "type"},
    "table": _BOX | {"border", "cellpadding", "cellspacing"},
    "tr": _BOX,
    **{name: _BOX | {"colspan", "rowspan"} for name in ("td", "th")},
    **{name: {"align"} for name in ("div", "p", *_HEADINGS)},
}

_RENAMED = {"caption": "td"} | dict.fromkeys(("article", "aside", "body", "details", "fieldset", "figcaption"), "div")
_RENAMED |= dict.fromkeys(("figure", "footer", "form", "header", "main", "nav", "option", "section", "summary"), "div")
# The elements of one family end each other.
_FAMILIES = {"th": "td", "caption": "td", "thead": "tbody", "tfoot": "tbody", "ol": "ul", "dt": "dd"}
_FAMILIES |= dict.fromkeys(_HEADINGS, "h1")
_LIST_OF = {"li": "ul", "dd": "dl"}
_TABLE_PARENTS = {"td": ("tr", "tbody", "table"), "tr": ("tbody", "table"), "tbody": ("table",)}
# Gmail's `div.gmail_quote` is no quote, because it also holds the answers that are written between quoted lines.
_QUOTE_CLASSES = {"div": ("yahoo_quoted",), "blockquote": ("gmail_quote", "protonmail_quote")}
_UP_TO_TAG_LIMIT = re.compile(rf"(?:[^<]*+<){{{MAX_HTML_TAGS + 1}}}+")


def tidy(html: str, decoder: Decoder) -> str:
    """A mail program's own mark for a quoted mail becomes `<blockquote type="cite">`."""
    if too_many := _UP_TO_TAG_LIMIT.match(html):
        decoder.note("too_many_tags", "the HTML", f"is cut off after {MAX_HTML_TAGS:,} tags")
        html = html[: too_many.end() - 1]
    return _Tidier(decoder).write(html)


class _Tidier:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._output: list[str] = []
        self._open: list[tuple[str, str]] = []
        """The family and the written name of each open element, outermost first."""
        self._depths: defaultdict[str, list[int]] = defaultdict(list)
        """For each family, where its elements are in `_open`."""

    def write(self, html: str) -> str:
        in_title = False
        for token in tokenize(html):
            if token.kind == "text" and not in_title:
                self._text(token.source)
            elif token.kind == "open" or (token.kind, token.name) == ("close", "br"):
                self._start(token)
            elif token.kind == "close":
                self._end(_FAMILIES.get(token.name, token.name))
            elif token.kind == "unfinished":
                self._decoder.note("unfinished_html", "the HTML", "ends inside a tag or a comment, which is not shown")
            in_title = (token.kind, token.name) == ("open", "title")
        self._close_from(0)
        return "".join(self._output)

    def _text(self, source: str) -> None:
        if not (self._is_between_cells() and source.isspace()):
            self._enter_cell()
            self._output.append(source.replace("<", "&lt;"))

    def _start(self, tag: HtmlToken) -> None:
        name, family = _RENAMED.get(tag.name, tag.name), _FAMILIES.get(tag.name, tag.name)
        if name not in ELEMENTS:
            return
        if name in _TABLE_PARTS:
            if not self._depths["table"]:
                return
            self._close_from(max(map(self._innermost, _TABLE_PARENTS[family])) + 1)
        else:
            self._enter_cell()
            self._end_implied(name, family)
            if len(self._open) >= MAX_HTML_DEPTH and name not in VOID_ELEMENTS:
                self._decoder.note("html_too_deep", "the HTML", f"loses its formatting below {MAX_HTML_DEPTH} levels")
                self._output.append("<br>" if name in _BLOCKS else "")
                return
        found = attributes(tag) if tag.kind == "open" else {}
        if family in _LIST_OF and not self._depths[_LIST_OF[family]]:
            # Without a list of its own, the item would end a list item of the page that shows the mail.
            name = "div"
        elif any(mark in found.get("class", "") for mark in _QUOTE_CLASSES.get(name, ())):
            name, found["type"] = "blockquote", "cite"
        self._push(family, name, self._written_attributes(name, found))

    def _written_attributes(self, element: str, found: dict[str, str]) -> str:
        written = ""
        for name, value in found.items():
            if name not in ATTRIBUTES["*"] and name not in ATTRIBUTES.get(element, ()):
                continue
            # An image's source has a limit of its own.
            if len(value) > MAX_ATTRIBUTE_LENGTH and name != "src":
                self._decoder.note("long_attribute", "the HTML", "has a very long link or attribute, which is left out")
            else:
                value = unescape_url(value) if name in ("href", "src") else unescape_text(value)
                written += f' {name}="{escape(value)}"'
        return written

    def _end_implied(self, name: str, family: str) -> None:
        if family in _LIST_OF and self._innermost(family) > self._innermost(_LIST_OF[family]):
            self._end(family)
        if name in _BLOCKS:
            self._end("p")
        if family in ("a", "h1"):
            self._end(family)

    def _end(self, family: str) -> None:
        """An end tag has no effect outside the table that it is in."""
        if family in self._depths and self._innermost(family) >= max(self._innermost("table"), 0):
            self._close_from(self._innermost(family))

    def _innermost(self, family: str) -> int:
        return depths[-1] if (depths := self._depths[family]) else -1

    def _is_between_cells(self) -> bool:
        return bool(self._open) and self._open[-1][0] in _TABLE_PARENTS["td"]

    def _enter_cell(self) -> None:
        if self._is_between_cells():
            self._push("td", "td", "")

    def _push(self, family: str, name: str, written_attributes: str) -> None:
        self._output.append(f"<{name}{written_attributes}>")
        if name not in VOID_ELEMENTS:
            self._depths[family].append(len(self._open))
            self._open.append((family, name))

    def _close_from(self, depth: int) -> None:
        while len(self._open) > depth:
            family, name = self._open.pop()
            self._depths[family].pop()
            self._output.append(f"</{name}>")
