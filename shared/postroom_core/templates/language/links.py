"""Finds the links and images in a template that could not work in a mail.

A mail has no address of its own, so every address in it must be absolute.
"""

import re

from postroom_core.mime.html_tokenizer import attribute_matches, tokenize, unescape_url, unquoted
from postroom_core.templates.language.escapes import BACKGROUND_URL, CONDITIONAL_COMMENT
from postroom_core.templates.language.syntax import PLACEHOLDER, Placeholder, Tags

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*+):(.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(
    r"//(?:[^\s/?#@]*+@)?(?!https?:)(?:\[[0-9a-f:.]++\]|[^\s/\\?#@:<>\[\]{}|*%]++)(?::[0-9]*)?(?:[/?#]|$)", re.I
)
_PORT = re.compile(r"[0-9]+(?:[/?#]|$)")
_NOT_IN_MAIL = frozenset({"about", "blob", "data", "javascript", "vbscript"})
_CANDIDATE = re.compile(r"(?:^|,\s|[0-9][wx],)\s*+([^\s,]\S*+)")
# These elements' addresses are neither links nor images.
_UNCHECKED = frozenset({"base", "link", "iframe", "use"})
# Whether an address works shows in its first characters. Each block in it can double the number of its forms.
_MAX_LENGTH = 400
_MAX_FORMS = 32
_STARTS_WITH_VALUE = "https://value.example/"


def link_fault(url: str) -> str | None:
    """Returns the end of a sentence about a link that could not work. A scheme that is not known may be an app's."""
    if url.startswith("#"):
        return None
    if not (match := _SCHEME.match(url)):
        return _not_absolute(url)
    scheme, rest = match[1].lower(), match[2]
    if scheme in ("http", "https", "file"):
        return None if _HOST.match(rest) else f"needs a host's name right after {scheme}://"
    if len(scheme) == 1 or (("." in scheme or scheme == "localhost") and _PORT.match(rest)):
        return _not_absolute(url)
    if scheme in _NOT_IN_MAIL:
        return f"cannot work, because mail programs do not open {scheme}: links"
    return f"has nothing after {scheme}:" if scheme in ("mailto", "tel", "sms", "cid") and not rest else None


def image_fault(url: str) -> str | None:
    if url.lower().startswith("data:image/"):
        return None
    if url.lower().startswith(("http:", "https:", "cid:")) or not url:
        return link_fault(url)
    return "must start with https://, or with cid: for an attached image"


def _not_absolute(url: str) -> str:
    if not url:
        return "has no address"
    return "must start with mailto:" if "@" in url and "/" not in url else "must start with https:// to work in a mail"


class LinkChecker:
    """Reports each as a defect at the given part and line. The text that it is given may hold placeholders."""

    def __init__(self, tags: Tags) -> None:
        self._tags = tags

    def check_link(self, url: str, part: str, line: int) -> None:
        self._check("link", url, part, line)

    def check_image(self, url: str, part: str, line: int) -> None:
        self._check("image", url, part, line)

    def check_image_set(self, srcset: str, part: str, line: int) -> None:
        for url in _CANDIDATE.findall(srcset):
            self.check_image(url, part, line)

    def check_css(self, css: str, part: str, line: int) -> None:
        position = 0
        for match in BACKGROUND_URL.finditer(css):
            line, position = line + css.count("\n", position, match.start()), match.start()
            if url := match[match.lastindex or 0]:
                self.check_image(url, part, line)

    def check_attribute(self, name: str, value: str, part: str, line: int) -> None:
        if name == "href":
            self.check_link(value, part, line)
        elif name == "src" or (name in ("background", "poster") and value):
            self.check_image(value, part, line)
        elif name == "srcset":
            self.check_image_set(value, part, line)
        elif name == "style":
            self.check_css(value, part, line)

    def check_html(self, html: str, part: str, line: int, in_comment: bool = False) -> None:
        for token in tokenize(html):
            if token.kind == "open" and token.name not in _UNCHECKED:
                at, position = line, 0
                for match in attribute_matches(token):
                    at, position = at + token.source.count("\n", position, match.start()), match.start()
                    self.check_attribute(match[1].lower(), unquoted(match[2] or ""), part, at)
            elif token.kind == "raw" and token.name == "style":
                self.check_css(token.source, part, line)
            elif not in_comment and (conditional := CONDITIONAL_COMMENT.fullmatch(token.source)):
                self.check_html(conditional[2], part, line, in_comment=True)
            line += token.source.count("\n")

    def _check(self, kind: str, url: str, part: str, line: int) -> None:
        forms = self._forms(unescape_url(url))
        for form in forms:
            if fault := (link_fault if kind == "link" else image_fault)(form.strip()):
                shown = PLACEHOLDER.sub("", url).strip()
                name = f"the {kind} {shown[:60]}" if shown and form.strip() else f"this {kind}"
                self._tags.report_defect(part, line, f"{name} {fault}{' in one of its branches' * (len(forms) > 1)}")
                return

    def _forms(self, url: str) -> list[str]:
        """Returns how the address begins on each way through its blocks. A value is checked when it is inserted."""
        forms = [""]
        blocks: list[tuple[list[str], list[str]]] = []
        """For each open block, the forms before it, and those at the end of the branch that is not being read."""
        parts = PLACEHOLDER.split(url)
        for text, letter, number in zip(parts[::3], [*parts[1::3], ""], [*parts[2::3], ""], strict=True):
            forms = [(form + text)[:_MAX_LENGTH] for form in forms]
            if letter in (Placeholder.IF, Placeholder.EACH):
                tag = self._tags.by_number[int(number)]
                # A plural's opening tag only surrounds its forms, one of which is always taken.
                blocks.append((forms, [] if tag.block == "plural" and tag.test is None else forms))
            elif letter == Placeholder.ELSE and blocks:
                before = blocks.pop()[0]
                blocks.append((before, forms))
                forms = before
            elif letter == Placeholder.END and blocks:
                forms = list(dict.fromkeys(forms + blocks.pop()[1]))[:_MAX_FORMS]
            elif letter == Placeholder.VALUE:
                forms = [form + "0" if form.strip() else _STARTS_WITH_VALUE for form in forms]
        return forms
