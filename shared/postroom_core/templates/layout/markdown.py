"""Markdown to HTML in which every element carries its own style."""

import re
from collections.abc import Mapping
from functools import lru_cache
from html import escape

from markdown_it import MarkdownIt
from markdown_it.common.normalize_url import normalizeLink
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from postroom_core.templates.language.program import MAX_OUTPUT_LENGTH, TooLargeError
from postroom_core.templates.language.syntax import MARK, MARK_START, Tags
from postroom_core.templates.layout.markdown_blocks import lift_blocks, place_blocks

Styles = Mapping[str, str]
"""The attributes of each element, by its name; also of `button` and of `li p`."""

MAX_LIST_DEPTH = 10
_MAX_TOKENS = 100_000
_BUTTON = "{.button}"
_BARE_URL = re.compile(r"\bhttps?://[^\s<>\"\u3000-\u303f\uff00-\uff65]+")
_MARK_OR_TEXT = re.compile(rf"{MARK.pattern}|[^{MARK_START}]+")


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:
        if MARK_START not in url:
            return normalizeLink(url)
        return _MARK_OR_TEXT.sub(lambda match: match[0] if match[1] else _encode_part(match[0]), url)

    def normalizeLinkText(self, link: str) -> str:
        # Decoding percent signs could spell a mark.
        return link


def _encode_part(text: str) -> str:
    """As part of a path, so that nothing in it is taken for a host."""
    return normalizeLink("/x" + text)[2:]


def _check_limits(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    # Short rows are filled up with empty cells, so a small source can ask for millions.
    if len(state.tokens) > _MAX_TOKENS:
        raise TooLargeError
    # Past its own limit the parser drops the rest of the source without a word. A list takes two levels.
    if state.level > 2 * MAX_LIST_DEPTH:
        raise TooLargeError(f"has lists or quotations more than {MAX_LIST_DEPTH} deep")
    return False


_PARSER = _Parser("commonmark", {"html": False, "maxNesting": 2 * MAX_LIST_DEPTH + 3}).enable(
    ["table", "strikethrough"]
)
_PARSER.block.ruler.before("table", "check_limits", _check_limits)


class _Writer:
    def __init__(self, styles: Styles) -> None:
        self._styles = styles
        self._out: list[str] = []
        self._room = MAX_OUTPUT_LENGTH

    def _put(self, html: str) -> None:
        # One long link definition can be used any number of times.
        self._room -= len(html)
        if self._room < 0:
            raise TooLargeError
        self._out.append(html)

    def _open(self, name: str, extra: str = "", styled_as: str | None = None) -> None:
        self._put(f"<{name}{extra}{self._styles.get(styled_as or name, '')}>")

    def blocks(self, tokens: list[Token], marks: Mapping[int, str]) -> str:
        parents = [""]
        for index, token in enumerate(tokens):
            self._put(marks.get(index, ""))
            if token.type == "inline":
                self._inline(token.children or [])
            elif token.type in ("fence", "code_block"):
                self._open("pre")
                self._put(escape(token.content.rstrip("\n"), quote=False) + "</pre>")
            elif token.nesting == -1:
                parents.pop()
                self._put(f"</{token.tag}>")
            else:
                self._open_block(token, parents)
                parents += [token.tag] * token.nesting
        self._put(marks.get(len(tokens), ""))
        return "".join(self._out)

    def _open_block(self, token: Token, parents: list[str]) -> None:
        if token.tag in ("th", "td"):
            side = str(token.attrs.get("style", "")).removeprefix("text-align:")
            self._open(token.tag, styled_as=f"{token.tag} {side}".strip())
        elif nested := (f"{parents[-1]} {token.tag}" if f"{parents[-1]} {token.tag}" in self._styles else None):
            self._open(token.tag, self._start(token), nested)
        else:
            self._open(token.tag, self._start(token))

    @staticmethod
    def _start(token: Token) -> str:
        return f' start="{token.attrs["start"]}"' if "start" in token.attrs else ""

    def _inline(self, tokens: list[Token]) -> None:
        in_link = False
        for index, token in enumerate(tokens):
            if token.type == "text":
                self._put(escape(token.content, quote=False) if in_link else self._with_links(token.content))
            elif token.type == "softbreak":
                self._put(" ")
            elif token.type == "code_inline":
                self._open("code")
                self._put(escape(token.content, quote=False) + "</code>")
            elif token.type == "image":
                alt = escape("".join(child.content for child in token.children or []))
                self._open("img", f' src="{escape(str(token.attrs["src"]))}" alt="{alt}"{self._title(token)}')
            elif token.type == "link_open":
                in_link = True
                address = f' href="{escape(str(token.attrs["href"]))}"{self._title(token)}'
                self._open("a", address, "button" if self._take_button(tokens, index) else None)
            elif token.nesting == -1:
                in_link = in_link and token.tag != "a"
                self._put(f"</{token.tag}>")
            else:
                self._open(token.tag)

    @staticmethod
    def _title(token: Token) -> str:
        return f' title="{escape(str(token.attrs["title"]))}"' if "title" in token.attrs else ""

    @staticmethod
    def _take_button(tokens: list[Token], index: int) -> bool:
        while tokens[index].type != "link_close":
            index += 1
        following = tokens[index + 1] if index + 1 < len(tokens) else None
        if following is None or following.type != "text" or not following.content.startswith(_BUTTON):
            return False
        following.content = following.content.removeprefix(_BUTTON)
        return True

    def _with_links(self, text: str) -> str:
        html, position = [], 0
        for match in _BARE_URL.finditer(text) if "://" in text else ():
            url = _trim_url(match[0])
            html.append(escape(text[position : match.start()], quote=False))
            html.append(f'<a href="{escape(url)}"{self._styles["a"]}>{escape(url, quote=False)}</a>')
            position = match.start() + len(url)
        return "".join(html) + escape(text[position:], quote=False)


def _trim_url(url: str) -> str:
    """Without the sentence's punctuation, or a block that the URL stands in."""
    url = re.split(rf"{MARK_START}[ielc]", url, maxsplit=1)[0].rstrip(".,;:!?'*_")
    return url.removesuffix(")").rstrip(".,;:!?") if url.count(")") > url.count("(") else url


# Every brand's footer is checked again whenever the configuration is loaded.
@lru_cache(maxsize=256)
def checked_markdown(source: str) -> str:
    try:
        _PARSER.parse(source)
    except TooLargeError as error:
        raise ValueError(str(error)) from None
    return source


def markdown_html(source: str, styles: Styles) -> str:
    return _Writer(styles).blocks(_PARSER.parse(source), {})


def marked_markdown_html(marked: str, styles: Styles, tags: Tags) -> str:
    source, boundaries = lift_blocks(marked)
    tokens = _PARSER.parse(source)
    return _Writer(styles).blocks(tokens, place_blocks(tokens, boundaries, tags))
