"""The plain text that says what some HTML says. A template's marks pass through."""

import re
from dataclasses import dataclass
from html import unescape
from html.entities import html5

from postroom_core.templates.language.markup import VOID_ELEMENTS, Piece, attributes, pieces
from postroom_core.templates.language.syntax import BLOCK_MARK, MARK, MARK_START, Mark

_PARAGRAPHS = frozenset({"p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "table", "dl", "figure"})
_LINES = frozenset({"div", "tr", "li", "dt", "dd", "section", "article", "header", "footer", "center", "address"})
_HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_SPACES = re.compile(r"[ \t\n\r\f]+")
_LONG_NUMBER = re.compile(r"&#[0-9]{10,}")
_REFERENCE = re.compile(r"&(#?[0-9A-Za-z]++;)")
_MAX_INDENT = 8
_MAX_LEAD = 200


@dataclass(slots=True)
class _List:
    next_number: int | None


def _unescape(text: str) -> str:
    # int() refuses thousands of digits, and no character has more than seven.
    return unescape(_LONG_NUMBER.sub("&#65533", text)) if "&" in text else text


def _ends_a_paragraph(piece: Piece) -> bool:
    """A `p` needs no end tag."""
    return piece.name in _PARAGRAPHS or piece.name in _LINES or piece.name in ("ul", "ol", "td")


def _unescape_url(href: str) -> str:
    """Browsers read `&reg` as a sign in text, but not in `?id=1&region=eu`."""
    return _REFERENCE.sub(lambda one: _unescape(one[0]) if one[1][0] == "#" else html5.get(one[1], one[0]), href)


class _Writer:
    """Each element writes the line breaks that end it, so a block around elements repeats or drops them whole."""

    def __init__(self, templated: bool) -> None:
        self._templated = templated
        self._out: list[str] = []
        self._breaks = 2
        """How many line breaks the text is known to end in, whichever branches were taken."""
        self._gap = ""
        self._prefix = ""
        self._blocks: list[tuple[str, int, int]] = []
        self._lists: list[_List] = []
        self._link: tuple[str, int] | None = None
        self._hidden: list[str] = []
        self._preformatted = False
        self._quotes = 0
        self._has_headings = False
        """Whether the table holds data. One without `th` only lays a page out, and its empty cells mean nothing."""
        self._first_cell = True

    def write(self, html: str) -> str:
        for piece in pieces(html):
            if self._hidden == ["p"] and _ends_a_paragraph(piece):
                self._hidden = []
            if piece.kind == "text":
                self._text(piece.source)
            elif self._hidden:
                if piece.name == self._hidden[0] and piece.kind == "open":
                    self._hidden.append(piece.name)
                elif piece.name == self._hidden[0]:
                    self._hidden.pop()
            elif piece.kind == "open":
                self._open(piece)
            elif piece.kind == "close":
                self._close(piece.name)
        return "".join(self._out).strip("\n")

    def _text(self, source: str) -> None:
        position = 0
        if MARK_START in source:
            for mark in BLOCK_MARK.finditer(source):
                self._words(source[position : mark.start()])
                self._block(mark)
                position = mark.end()
        self._words(source[position:])

    def _words(self, source: str) -> None:
        if self._hidden or not source:
            return
        if self._preformatted:
            self._put(_unescape(source))
            self._breaks = int(source.endswith("\n"))
            return
        text = _SPACES.sub(" ", _unescape(source))
        if text.startswith(" "):
            self._gap = self._gap or " "
        if text.strip():
            self._put(text.strip(" "))
        if text.endswith(" ") or text.isspace():
            self._gap = self._gap or " "

    def _put(self, text: str) -> None:
        lead = "> " * min(self._quotes, _MAX_INDENT) + self._prefix if self._breaks else self._gap
        self._out += [lead, text]
        self._breaks, self._gap, self._prefix = 0, "", ""

    def _block(self, mark: re.Match[str]) -> None:
        if self._prefix or (self._gap and not self._breaks):
            self._put("")
        if mark[1] in (Mark.IF, Mark.EACH):
            self._blocks.append((mark[1], self._breaks, self._breaks))
        elif self._blocks:
            opener, before, otherwise = self._blocks.pop()
            if mark[1] == Mark.ELSE:
                self._blocks.append((opener, before, self._breaks))
                self._breaks = before
            else:
                if opener == Mark.EACH and self._breaks:
                    self._end_lines(min(before, 1))
                self._breaks = min(self._breaks, otherwise)
        self._out.append(mark[0])

    def _end_lines(self, count: int) -> None:
        if count > self._breaks:
            self._out.append("\n" * (count - self._breaks))
            self._breaks = count
        self._gap = ""

    def _separate(self, name: str) -> None:
        if name in _PARAGRAPHS or name in ("ul", "ol"):
            self._end_lines(1 if self._lists else 2)
        elif name in _LINES:
            self._end_lines(1)

    def _open(self, tag: Piece) -> None:
        name = tag.name
        if name == "title" or ("none" in tag.source and _HIDDEN_STYLE.search(attributes(tag).get("style", ""))):
            self._hidden = [] if name in VOID_ELEMENTS else [name]
            return
        self._separate(name)
        if name in _HEADINGS:
            self._prefix = self._prefix[:_MAX_LEAD] + _HEADINGS[name]
        elif name in ("td", "th"):
            self._open_cell(name)
        elif name == "tr":
            self._first_cell = True
        elif name == "a":
            self._link = (_unescape_url(attributes(tag).get("href", "")).strip(), len(self._out))
        elif name == "img":
            self._words(attributes(tag).get("alt", ""))
        elif name == "br":
            self._end_lines(min(self._breaks + 1, 2))
        elif name == "hr":
            self._end_lines(2)
            self._put("---")
            self._end_lines(2)
        elif name in ("ul", "ol"):
            self._open_list(tag)
        elif name == "li":
            self._prefix = "  " * min(len(self._lists) - 1, _MAX_INDENT) + self._bullet()
        elif name == "pre":
            self._preformatted = True
        elif name == "blockquote":
            self._quotes += 1

    def _open_cell(self, name: str) -> None:
        self._has_headings |= name == "th"
        if not self._breaks:
            self._gap = (self._gap[:_MAX_LEAD].rstrip() if self._has_headings else "") + " | "
        elif self._has_headings and not self._first_cell:
            self._prefix = self._prefix[:_MAX_LEAD] + "| "
        self._first_cell = False

    def _open_list(self, tag: Piece) -> None:
        start = attributes(tag).get("start", "")
        first = int(start) if re.fullmatch("[0-9]{1,9}", start) else 1
        self._lists.append(_List(first if tag.name == "ol" else None))
        if tag.name == "ol" and self._templated:
            self._out.append(Mark.RESTART.of(first))

    def _bullet(self) -> str:
        if not self._lists or (number := self._lists[-1].next_number) is None:
            return "- "
        self._lists[-1].next_number = number + 1
        return f"{Mark.COUNT.of(0) if self._templated else number}. "

    def _close(self, name: str) -> None:
        if name in ("ul", "ol") and self._lists:
            if self._lists.pop().next_number is not None and self._templated:
                self._out.append(Mark.FINISH.of(0))
        elif name == "a" and self._link:
            self._close_link(*self._link)
        elif name == "pre":
            self._preformatted = False
        elif name == "blockquote":
            self._quotes = max(self._quotes - 1, 0)
        elif name in ("li", "tr") or name in _HEADINGS:
            self._prefix = ""
        elif name == "table":
            self._has_headings = False
        self._separate(name)

    def _close_link(self, url: str, first_piece: int) -> None:
        self._link = None
        if not url or url.startswith("#"):
            return
        label = "".join(self._out[first_piece + 1 :]).strip()
        target, shown = MARK.sub(r"\2", url), MARK.sub(r"\2", label)
        if target == shown:
            # The URL's own marks say how its values are escaped.
            self._out[first_piece + 1 :] = [url]
        elif target not in (f"mailto:{shown}", f"tel:{shown}"):
            gap, self._gap = self._gap, " "
            self._put(f"({url})" if label else url)
            self._gap = gap


def plain_text(html: str, templated: bool = False) -> str:
    """Links become `text (url)`; headings, lists and table rows are kept. Hidden elements are left out."""
    return _Writer(templated).write(html)
