"""Isolates values in right-to-left text, where a phone number's groups would otherwise be shown in reverse order."""

import re
from unicodedata import bidirectional

from postroom_core.mime.html_tokenizer import tokenize
from postroom_core.templates.language.field_types import is_link
from postroom_core.templates.language.locales import is_right_to_left
from postroom_core.templates.language.syntax import PLACEHOLDER_END, PLACEHOLDER_START, Placeholder

# These are Unicode's blocks for right-to-left scripts, without the noncharacters that placeholders use.
RIGHT_TO_LEFT = re.compile(r"[\u0590-\u08ff\ufb1d-\ufdcf\ufdf0-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]")

_WORD = re.compile(rf"[!-~{PLACEHOLDER_START}{PLACEHOLDER_END}]+")
_URL_OR_ADDRESS = re.compile(r".[/@].")
_TEXT_ONLY_ELEMENTS = ("title", "textarea", "option")
_FIRST_STRONG_ISOLATE, _POP_ISOLATE = "\u2068", "\u2069"


def mark_isolated(source: str, as_html: bool, locale: str) -> str:
    """Marks the values to isolate. In other locales, the letters around a value show whether it needs that."""
    everywhere = is_right_to_left(locale)
    if not (everywhere or RIGHT_TO_LEFT.search(source)):
        return source
    if as_html:
        return _mark_in_html(source)
    lines = source.split("\n")
    return "\n".join(_mark_in_text(line) if everywhere or RIGHT_TO_LEFT.search(line) else line for line in lines)


def _mark_in_text(text: str) -> str:
    """A value within a URL or an address is left out, since isolating it would break that up."""

    def mark(word: re.Match[str]) -> str:
        if _URL_OR_ADDRESS.search(word[0]):
            return word[0]
        return word[0].replace(PLACEHOLDER_START + Placeholder.VALUE, PLACEHOLDER_START + Placeholder.ISOLATED)

    return _WORD.sub(mark, text) if PLACEHOLDER_START in text else text


def _mark_in_html(html: str) -> str:
    output, takes_markup = [], True
    for token in tokenize(html):
        output.append(_mark_in_text(token.source) if token.kind == "text" and takes_markup else token.source)
        if token.name in _TEXT_ONLY_ELEMENTS:
            takes_markup = token.kind == "close"
    return "".join(output)


def isolation(value: str, as_html: bool) -> tuple[str, str]:
    """Returns what goes before and after the value.

    Text can only use invisible characters, which are copied along with it. So a link or a numeric code gets none, and
    neither does a value that cannot be reordered. HTML uses `dir`, because Outlook and Gmail do not know `<bdi>`.
    """
    if not value or value.isdecimal() or bidirectional(value[0]) == bidirectional(value[-1]) in ("R", "AL"):
        return "", ""
    if not as_html:
        return ("", "") if is_link(value) else (_FIRST_STRONG_ISOLATE, _POP_ISOLATE)
    first_strong = next((kind for kind in map(bidirectional, value) if kind in ("L", "R", "AL")), "L")
    return f'<span dir="{"ltr" if first_strong == "L" else "rtl"}">', "</span>"
