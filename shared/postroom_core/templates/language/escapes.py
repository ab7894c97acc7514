"""Chooses how each value is escaped from its position in the HTML or text, and reports positions that are unsafe.

The choice is recorded by changing the letter of the value's placeholder.
"""

import re

from postroom_core.mime.html_tokenizer import VOID_ELEMENTS, HtmlToken, attribute_matches, tokenize
from postroom_core.templates.language.syntax import BLOCK_PLACEHOLDER, PLACEHOLDER, PLACEHOLDER_START, Placeholder, Tags

BLOCK_RULE = "must hold whole paragraphs, list items or table rows, or else end in the cell, link or style it began in"

_URL_ATTRIBUTES = {"href": Placeholder.LINK} | dict.fromkeys(("src", "background", "poster"), Placeholder.IMAGE)
_TEXT_ATTRIBUTES = frozenset(
    {"alt", "title", "class", "id", "lang", "dir", "width", "height", "align", "bgcolor", "color", "colspan", "rowspan"}
)
# Outlook reads the content of a conditional comment as HTML.
CONDITIONAL_COMMENT = re.compile(r"(<!--\[if [\w !|&()]*\]>)(.*)(<!\[endif\]-->)", re.DOTALL)
# The last group that matched is the address, without its quotes.
BACKGROUND_URL = re.compile(
    r"(?<![\w-])background(?:-image)?\s*+:[^;]{0,200}?url\(\s*+"
    r"""(?:'([^']*+)'|"([^"]*+)"|&quot;((?:(?!&quot;).)*+)&quot;|([^'"()\s]*+))\s*+\)""",
    re.IGNORECASE,
)
_VALUE = re.compile(Placeholder.VALUE.of("([0-9]+)"))
_BARE_URL = re.compile(r"https?://[^\s<>]+")
_VALUE_IN_QUERY = re.compile(rf"([?&][\w-]{{1,40}}={PLACEHOLDER_START}){Placeholder.VALUE}")
_VALUE_ENDING_HOST = re.compile(rf"\s*https?://[\w.-]*\w{Placeholder.VALUE.of('([0-9]+)')}(?![\w.-])", re.IGNORECASE)


def _choose_url_escapes(url: str, whole_url: Placeholder) -> str:
    """A value at the start is checked as a whole URL. Later ones are percent-encoded, so they add no path or query."""
    part = Placeholder.MAILTO_PART if url.lstrip().lower().startswith(("mailto:", "tel:")) else Placeholder.URL_PART
    at_start, position = True, 0
    blocks_at_start: list[bool] = []

    def choose(match: re.Match[str]) -> str:
        nonlocal at_start, position
        at_start = at_start and not url[position : match.start()].strip()
        position = match.end()
        if match[1] == Placeholder.VALUE:
            letter, at_start = whole_url if at_start else part, False
            return letter.of(match[2])
        if match[1] in (Placeholder.IF, Placeholder.EACH):
            blocks_at_start.append(at_start)
        elif match[1] == Placeholder.ELSE and blocks_at_start:
            at_start = blocks_at_start[-1]
        elif blocks_at_start:
            at_start = blocks_at_start.pop() and at_start
        return match[0]

    return PLACEHOLDER.sub(choose, url)


def _holds_whole_blocks(text: str) -> bool:
    found = BLOCK_PLACEHOLDER.findall(text)
    opened = {number for letter, number in found if letter in (Placeholder.IF, Placeholder.EACH)}
    ended = {number for letter, number in found if letter == Placeholder.END}
    return opened == ended == {number for _, number in found}


def choose_text_escapes(text: str) -> str:
    """In plain text, only a value inside a URL needs escaping."""

    def choose(url: re.Match[str]) -> str:
        # The text after a block's tag may belong to the other branch, and not to this URL.
        inside = BLOCK_PLACEHOLDER.split(url[0], maxsplit=1)[0]
        return _choose_url_escapes(inside, Placeholder.LINK) + url[0][len(inside) :]

    # The second pattern finds the query of a URL that starts with a value, and a query inside a block.
    return _VALUE_IN_QUERY.sub(rf"\1{Placeholder.URL_PART}", _BARE_URL.sub(choose, text))


class HtmlEscapes:
    """Chooses the escapes in HTML. With `whole_elements`, a block must end in the element that it began in."""

    def __init__(self, tags: Tags, whole_elements: bool) -> None:
        self._tags = tags
        self._whole_elements = whole_elements
        self._block_parents: dict[str, object] = {}
        """The element, attribute or comment in which each block began. A new `object()` identifies each of these."""

    def choose(self, html: str, comment: object = None) -> str:
        """`comment` identifies the conditional comment that `html` is inside, if there is one."""
        output = []
        parents = [comment]
        for token in tokenize(html):
            source = token.source
            if self._whole_elements and token.kind == "open" and token.name not in VOID_ELEMENTS:
                parents.append(object())
            elif self._whole_elements and token.kind == "close":
                parents.pop()
            if PLACEHOLDER_START not in source:
                pass
            elif token.kind == "text":
                self._check_text(source, parents[-1])
            elif token.kind == "open":
                source = self._choose_in_attributes(token)
            elif comment is None and (conditional := CONDITIONAL_COMMENT.fullmatch(source)):
                source = conditional[1] + self.choose(conditional[2], object()) + conditional[3]
            else:
                self._forbid(source, "cannot stand in a comment, a script, a style sheet or an unfinished tag")
            output.append(source)
        return "".join(output)

    def _check_text(self, text: str, parent: object) -> None:
        self._check_blocks(text, parent)
        for match in PLACEHOLDER.finditer(text):
            if text[match.start() - 1 : match.start()] == "<":
                self._tags.report_tag(match[2], "would name an element; write &lt; for the < before it")

    def _check_blocks(self, text: str, parent: object) -> None:
        for letter, number in BLOCK_PLACEHOLDER.findall(text):
            if self._block_parents.setdefault(number, parent) is not parent:
                self._tags.report_tag(number, BLOCK_RULE)
            if letter == Placeholder.END:
                # MJML copies some attributes to several places, and so a block can begin again.
                del self._block_parents[number]

    def _choose_in_attributes(self, token: HtmlToken) -> str:
        self._forbid(token.name, "cannot name an element")
        output, position = [], 0
        for match in attribute_matches(token):
            name, value = match[1].lower(), match[2] or ""
            self._forbid(name if value.startswith(('"', "'")) else match[0], "must be inside an attribute's quotes")
            if PLACEHOLDER_START not in value:
                continue
            self._check_blocks(value, object())
            if whole_url := _URL_ATTRIBUTES.get(name):
                value = value[0] + self._choose_in_url(value[1:], whole_url)
            elif name not in _TEXT_ATTRIBUTES and not name.startswith(("aria-", "data-")):
                value = BACKGROUND_URL.sub(self._choose_in_css_url, value) if name == "style" else value
                for number in _VALUE.findall(value):
                    self._tags.report_tag(number, f"cannot stand in the {name[:40]} attribute")
            output += [token.source[position : match.start(2)], value]
            position = match.end(2)
        return "".join(output) + token.source[position:]

    def _choose_in_url(self, url: str, whole_url: Placeholder) -> str:
        if in_host := _VALUE_ENDING_HOST.match(url):
            self._tags.report_tag(in_host[1], "would become part of the link's host; write a / before it")
        return _choose_url_escapes(url, whole_url)

    def _choose_in_css_url(self, match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        url = match.string[start:end]
        # If a block held only one of the brackets, the value could end up outside them.
        if _VALUE.search(url) and not _holds_whole_blocks(url):
            return match[0]
        chosen = self._choose_in_url(url, Placeholder.CSS_IMAGE)
        return match.string[match.start() : start] + chosen + match.string[end : match.end()]

    def _forbid(self, text: str, message: str) -> None:
        for _, number in PLACEHOLDER.findall(text):
            self._tags.report_tag(number, message)
