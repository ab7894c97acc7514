"""Finds where in the HTML each tag stands, which decides how its value is escaped, or that it may not be there."""

import re

from postroom_core.templates.language.markup import VOID_ELEMENTS, Piece, attribute_matches, pieces
from postroom_core.templates.language.syntax import BLOCK_MARK, MARK, MARK_END, MARK_START, Mark, Tags

_URL_ATTRIBUTES = {"href": Mark.LINK, "src": Mark.IMAGE, "background": Mark.IMAGE, "poster": Mark.IMAGE}
_TEXT_ATTRIBUTES = frozenset(
    {"alt", "title", "class", "id", "lang", "dir", "width", "height", "align", "bgcolor", "color", "colspan", "rowspan"}
)
# Outlook reads the inside of these as HTML.
_CONDITIONAL_COMMENT = re.compile(r"(<!--\[if [\w !|&()]*\]>)(.*)(<!\[endif\]-->)", re.DOTALL)
_BARE_URL = re.compile(r"https?://[^\s<>]+")
_VALUE_IN_QUERY = re.compile(rf"([?&][\w-]{{1,40}}={MARK_START}){Mark.VALUE}")
_VALUE_ENDING_HOST = re.compile(
    rf"\s*https?://[\w.-]*\w{MARK_START}{Mark.VALUE}([0-9]+){MARK_END}(?![\w.-])", re.IGNORECASE
)


def place_in_url(marked: str, first: Mark) -> str:
    """A value at the start is a whole URL; any later one is a part, and cannot add a path or a query."""
    part = Mark.MAILTO_PART if marked.lstrip().lower().startswith(("mailto:", "tel:")) else Mark.URL_PART
    at_start, position = True, 0
    blocks: list[bool] = []

    def place(match: re.Match[str]) -> str:
        nonlocal at_start, position
        at_start = at_start and not marked[position : match.start()].strip()
        position = match.end()
        if match[1] == Mark.VALUE:
            letter, at_start = first if at_start else part, False
            return letter.of(match[2])
        if match[1] in (Mark.IF, Mark.EACH):
            blocks.append(at_start)
        elif match[1] == Mark.ELSE and blocks:
            at_start = blocks[-1]
        elif blocks:
            at_start = blocks.pop() and at_start
        return match[0]

    return MARK.sub(place, marked)


def place_in_text(marked: str) -> str:
    """For a plain text part, in which a value may stand inside a written-out URL."""

    def place(url: re.Match[str]) -> str:
        # What follows a block's tag may be the other branch, and no part of this URL.
        inside = BLOCK_MARK.split(url[0], maxsplit=1)[0]
        return place_in_url(inside, Mark.LINK) + url[0][len(inside) :]

    # A query also follows a URL that a value began, or stands in a block of its own.
    return _VALUE_IN_QUERY.sub(rf"\1{Mark.URL_PART}", _BARE_URL.sub(place, marked))


class Places:
    def __init__(self, tags: Tags, whole_elements: bool) -> None:
        """With `whole_elements`, a block must end in the element that it began in."""
        self._tags = tags
        self._whole_elements = whole_elements
        self._homes: dict[str, object] = {}

    def place(self, html: str, within: object = None) -> str:
        placed = []
        parents = [within]
        for piece in pieces(html):
            source = piece.source
            if self._whole_elements and piece.kind == "open" and piece.name not in VOID_ELEMENTS:
                parents.append(object())
            elif self._whole_elements and piece.kind == "close":
                parents.pop()
            if MARK_START not in source:
                pass
            elif piece.kind == "text":
                self._check_text(source, parents[-1])
            elif piece.kind == "open":
                source = self._place_in_tag(piece)
            elif within is None and (conditional := _CONDITIONAL_COMMENT.fullmatch(source)):
                source = conditional[1] + self.place(conditional[2], object()) + conditional[3]
            else:
                self._forbid(source, "cannot stand in a comment, a script, a style sheet or an unfinished tag")
            placed.append(source)
        return "".join(placed)

    def _check_text(self, text: str, home: object) -> None:
        self._check_blocks(text, home)
        for mark in MARK.finditer(text):
            if text[mark.start() - 1 : mark.start()] == "<":
                self._tags.blame(mark[2], "would name an element; write &lt; for the < before it")

    def _check_blocks(self, marked: str, home: object) -> None:
        for _, number in BLOCK_MARK.findall(marked):
            if self._homes.setdefault(number, home) is not home:
                self._tags.blame(number, SPLIT_BLOCK)

    def _place_in_tag(self, tag: Piece) -> str:
        self._forbid(tag.name, "cannot name an element")
        placed, position = [], 0
        for match in attribute_matches(tag):
            name, value = match[1].lower(), match[2] or ""
            self._forbid(name if value.startswith(('"', "'")) else match[0], "must be inside an attribute's quotes")
            if MARK_START not in value:
                continue
            self._check_blocks(value, object())
            if name in _URL_ATTRIBUTES:
                if in_host := _VALUE_ENDING_HOST.match(value, 1):
                    self._tags.blame(in_host[1], "would become part of the link's host; write a / before it")
                placed += [tag.source[position : match.start(2) + 1], place_in_url(value[1:], _URL_ATTRIBUTES[name])]
                position = match.end(2)
            elif name not in _TEXT_ATTRIBUTES and not name.startswith(("aria-", "data-")):
                self._forbid(BLOCK_MARK.sub("", value), f"cannot stand in the {name[:40]} attribute")
        return "".join(placed) + tag.source[position:]

    def _forbid(self, marked: str, why: str) -> None:
        for _, number in MARK.findall(marked):
            self._tags.blame(number, why)


SPLIT_BLOCK = "must hold whole paragraphs, list items or table rows, or else end in the cell, link or style it began in"
