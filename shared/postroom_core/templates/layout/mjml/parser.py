"""Reads MJML and the files that it includes into a tree, in which every element knows its file and line."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from postroom_core.mime.html_tokenizer import HtmlToken, attribute_matches, tokenize, unquoted
from postroom_core.templates.language.partials import MAX_EXPANDED_LENGTH, MAX_PARTIAL_DEPTH, include_key
from postroom_core.templates.language.program import TooLargeError
from postroom_core.templates.language.syntax import BLOCK_PLACEHOLDER, PLACEHOLDER, PLACEHOLDER_START, Tags

# Writing an element recurses into its children.
MAX_DEPTH = 64
# More elements would not fit in a mail.
MAX_ELEMENTS = 2000
# A carousel's style sheet grows with the square of its images.
MAX_CAROUSEL_IMAGES = 50


def _names(names: str) -> frozenset[str]:
    return frozenset(f"mj-{name}" for name in names.split())


_HOLDS_HTML = _names(
    "text button table raw social-element navbar-link accordion-title accordion-text title preview style html-attribute"
)
_CONTAINERS = _names("wrapper section group column hero social navbar accordion accordion-element")
_IN_BODY = _CONTAINERS | _names(
    "text button table raw image divider spacer social-element navbar-link accordion-title accordion-text carousel"
)
_IN_HEAD = _names("attributes breakpoint font html-attributes preview raw style title")
_ELEMENTS = _IN_BODY | _IN_HEAD | _names("head body all class selector html-attribute carousel-image") | {"mjml"}
# mjml also writes an element of the body that is in the wrong container, and many templates rely on that.
_CHILDREN = dict.fromkeys((*_CONTAINERS, *_HOLDS_HTML, "mj-body"), _IN_BODY) | {
    "mjml": _names("head body raw"),
    "mj-head": _IN_HEAD,
    "mj-attributes": _ELEMENTS,
    "mj-class": _ELEMENTS,
    "mj-html-attributes": _names("selector"),
    "mj-selector": _names("html-attribute"),
    "mj-carousel": _names("carousel-image"),
}
_TAKES_RAW = _CONTAINERS | _names("head body")


class Place(NamedTuple):
    part: str
    line: int

    def after(self, text: str) -> "Place":
        return Place(self.part, self.line + text.count("\n"))


class InvalidMjmlError(Exception):
    """No HTML can be made from the source."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


@dataclass(slots=True)
class Element:
    name: str
    place: Place
    content_place: Place
    attributes: dict[str, str] = field(default_factory=dict)
    """The values are as they were written, so character references are not decoded."""
    attribute_places: dict[str, Place] = field(default_factory=dict)
    children: list["Element"] = field(default_factory=list)
    content: str = ""
    """The HTML inside an element such as `mj-text`, which goes into the mail unchanged."""

    def find(self, name: str) -> "Element | None":
        return next((child for child in self.children if child.name == name), None)


def _holding(name: str, content: str, place: Place) -> Element:
    place = place.after(content[: len(content) - len(content.lstrip())])
    return Element(name, place, place, content=content.strip())


def parse(source: str, tags: Tags) -> Element:
    """Returns the `mjml` element, with one `mj-head` that has all the settings. `source` holds placeholders."""
    if not _is_document(source):
        raise InvalidMjmlError(Place("body", 1), "must start with <mjml>")
    return _FileParser(source, tags, _Totals(len(source)), (), 0).parse()


def _is_document(source: str) -> bool:
    return next((token.name for token in tokenize(source) if token.kind == "open"), "") == "mjml"


@dataclass(slots=True)
class _Totals:
    """Counts over the body and all that it includes."""

    length: int
    elements: int = 0
    carousel_images: int = 0

    def count(self, name: str) -> None:
        self.elements += 1
        self.carousel_images += name == "mj-carousel-image"
        if self.elements > MAX_ELEMENTS or self.carousel_images > MAX_CAROUSEL_IMAGES:
            raise TooLargeError(f"may hold {MAX_ELEMENTS} MJML elements, {MAX_CAROUSEL_IMAGES} of them in carousels")


class _FileParser:
    def __init__(self, source: str, tags: Tags, totals: _Totals, files: tuple[str, ...], depth: int) -> None:
        """`files` are the keys of the includes that led here, and `depth` is that of the last `mj-include`."""
        self._source, self._tags, self._totals, self._files, self._depth = source, tags, totals, files, depth
        self._start = Place(files[-1] if files else "body", 1)
        self._tokens = self._tokens_with_places()
        self._position = 0
        """Where the last token that was read ends."""
        self._head = _holding("mj-head", "", self._start)
        self._root = Element("mjml", self._start, self._start, children=[self._head])
        self._open: list[Element] = []
        self._style_sheets: list[Element] = []

    def parse(self, parent: str | None = None) -> Element:
        """With a `parent`, the source is a fragment. It is then returned as the children of such an element."""
        outside = _holding(parent or "", "", self._start)
        self._open = [outside]
        for token, place in self._tokens:
            self._read(token, place)
        if len(self._open) > 1:
            raise InvalidMjmlError(self._open[-1].place, f"<{self._open[-1].name}> is never closed")
        self._head.children += self._style_sheets
        return outside if parent else self._root

    def _tokens_with_places(self) -> Iterator[tuple[HtmlToken, Place]]:
        place = self._start
        for token in tokenize(self._source):
            self._position = token.start + len(token.source)
            yield token, place
            place = place.after(token.source)

    def _read(self, token: HtmlToken, place: Place) -> None:
        if token.kind == "unfinished":
            raise InvalidMjmlError(place, "has a tag or a comment that is never finished")
        if not _is_mjml(token):
            self._add_stray(token, place)
        elif token.kind == "open":
            self._start_element(token, place)
        elif len(self._open) > 1 and self._open[-1].name == token.name:
            self._open.pop()
        else:
            raise self._closes_nothing(token, place, self._open[-1] if len(self._open) > 1 else None)

    def _add_stray(self, token: HtmlToken, place: Place) -> None:
        """Comments and block tags act as an `mj-raw`. Anything else between elements is dropped by mjml, unreported."""
        parent = self._open[-1]
        is_comment = token.kind == "comment" and not token.source.startswith("<![CDATA[")
        if not token.source.strip() or (is_comment and not token.source.startswith("<!--")):
            return
        raw = _holding("mj-raw", token.source, place)
        if not is_comment and (parent.name not in _TAKES_RAW or BLOCK_PLACEHOLDER.sub("", token.source).strip()):
            where = f"directly inside <{parent.name}>" if parent.name else "outside <mjml>"
            advice = "; put it in <mj-text> or <mj-raw>" if parent.name in _TAKES_RAW else ""
            self._tags.report_defect(*raw.place, f"text, HTML and tags cannot stand {where}{advice}")
            raw.content = token.source
        if parent.name in _TAKES_RAW:
            parent.children.append(raw)

    def _start_element(self, token: HtmlToken, place: Place) -> None:
        if token.name not in _ELEMENTS and token.name != "mj-include":
            raise InvalidMjmlError(place, f"<{token.name[:40]}> is not an MJML element that Postroom supports")
        if self._depth + len(self._open) > MAX_DEPTH:
            raise InvalidMjmlError(place, f"elements may be nested at most {MAX_DEPTH} deep")
        self._totals.count(token.name)
        element, is_empty = self._read_tag(token, place)
        if not is_empty and element.name in _HOLDS_HTML:
            self._read_content(element)
            is_empty = True
        if element.name == "mj-include":
            self._include(element)
        elif element.name == "mjml" and not self._open[-1].name and len(self._root.children) == 1:
            self._root.attributes, self._root.place = element.attributes, place
            element = self._root
        elif element.name == "mj-head" and self._open[-1].name == "mjml":
            element.children = self._head.children
        else:
            self._add(element)
        if not is_empty:
            self._open.append(element)

    def _read_tag(self, token: HtmlToken, place: Place) -> tuple[Element, bool]:
        """Also returns whether the tag ends in `/>`. Unlike HTML's, the names of attributes are case-sensitive."""
        element, position = Element(token.name, place, place.after(token.source)), 0
        end = len(token.name) + 1
        for match in attribute_matches(token):
            place, position, end = place.after(token.source[position : match.start()]), match.start(), match.end()
            for _, number in PLACEHOLDER.findall(match[1]):
                self._tags.report_tag(number, "must be inside an attribute's quotes")
            element.attributes.setdefault(match[1], unquoted(match[2] or ""))
            element.attribute_places.setdefault(match[1], place)
        return element, "/" in token.source[end:]

    def _read_content(self, element: Element) -> None:
        """The content is not checked as HTML: it may leave tags open, or close those of an earlier element."""
        start, unknown_tags = self._position, list[str]()
        for token, place in self._tokens:
            if not _is_mjml(token):
                continue
            if token.kind == "open" and token.name in ("mj-raw", "mj-text"):
                # As in mjml, these stay in the mail as unknown tags, whose content still shows.
                unknown_tags += [] if token.source.endswith("/>") else [token.name]
            elif token.kind == "open":
                before = self._source[start : token.start]
                element.children.append(Element("mj-raw", element.place, element.content_place, content=before))
                self._read_nested(element, token, place)
                start = self._position
                element.content_place = place.after(self._source[token.start : start])
            elif unknown_tags and unknown_tags[-1] == token.name:
                unknown_tags.pop()
            elif token.name == element.name:
                read = _holding(element.name, self._source[start : token.start], element.content_place)
                element.content, element.content_place = read.content, read.place
                return
            else:
                raise self._closes_nothing(token, place, element)
        raise InvalidMjmlError(element.place, f"<{element.name}> is never closed")

    def _read_nested(self, parent: Element, token: HtmlToken, place: Place) -> None:
        """mjml would lose a button or image in HTML. It is still written, since an active version may depend on it."""
        message = f"<{token.name[:40]}> cannot stand inside <{parent.name}>, which holds only HTML"
        self._tags.report_defect(*place, message)
        depth = len(self._open)
        self._open.append(parent)
        self._read(token, place)
        while len(self._open) > depth + 1 and (following := next(self._tokens, None)):
            self._read(*following)
        del self._open[depth:]

    def _closes_nothing(self, token: HtmlToken, place: Place, still_open: Element | None) -> InvalidMjmlError:
        message = f"</{token.name[:40]}> closes nothing here"
        if still_open:
            part, line = self._tags.trace(*still_open.place)
            elsewhere = "" if part == self._tags.trace(*place)[0] else f" of {part}"
            message += f"; <{still_open.name}> of line {line}{elsewhere} is still open"
        return InvalidMjmlError(place, message)

    def _add(self, element: Element) -> None:
        parent = self._open[-1]
        if parent.name in ("mj-attributes", "mj-class") and element.content:
            self._tags.report_defect(*element.place, f"<{element.name}> only sets attributes here, so it must be empty")
        if element.name not in _CHILDREN.get(parent.name, ()):
            where = f"inside <{parent.name}>" if parent.name else "outside <mjml>"
            self._tags.report_defect(*element.place, f"<{element.name}> cannot stand {where}")
        else:
            parent.children.append(element)

    def _include(self, include: Element) -> None:
        key, source = self._read_include(include)
        kind = include.attributes.get("type")
        if kind == "css":
            self._style_sheets.append(sheet := _holding("mj-style", source, Place(key, 1)))
            sheet.attributes["inline"] = include.attributes.get("css-inline", "")
        elif kind == "html":
            raw = _holding("mj-raw", source, Place(key, 1))
            raw.place = include.place
            self._add(raw)
        else:
            parser = _FileParser(source, self._tags, self._totals, (*self._files, key), self._depth + len(self._open))
            if _is_document(source):
                body = find_body(parser.parse(), self._tags)
            else:
                body = parser.parse(self._open[-1].name or "mj-body")
            for child in body.children if body else ():
                self._add(child)
            self._head.children += parser._head.children

    def _read_include(self, include: Element) -> tuple[str, str]:
        """Returns the file's key, and its source with placeholders."""
        path = include.attributes.get("path", "")
        if not path or PLACEHOLDER_START in path:
            raise InvalidMjmlError(include.place, "<mj-include> needs a path, written without tags")
        key = include_key(path, self._files[-1] if self._files else "")
        if key in self._files:
            raise InvalidMjmlError(include.place, f"{key[:200]} would include itself")
        if key not in self._tags.partials:
            raise InvalidMjmlError(include.place, f"<mj-include> names {key[:200]}, and there is no such file")
        if len(self._files) == MAX_PARTIAL_DEPTH:
            raise InvalidMjmlError(include.place, f"includes may be nested at most {MAX_PARTIAL_DEPTH} deep")
        written = self._tags.partials[key].removeprefix("\ufeff")
        source = self._tags.replace(key, written)
        self._totals.length += max(len(written), len(source))
        if self._totals.length > MAX_EXPANDED_LENGTH:
            message = f"makes the source, with its includes, longer than {MAX_EXPANDED_LENGTH} characters"
            raise InvalidMjmlError(include.place, message)
        return key, source


def find_body(root: Element, tags: Tags) -> Element | None:
    """Returns the document's `mj-body`, and reports what mjml would drop beside it."""
    body = root.find("mj-body")
    for child in root.children:
        if child.name == "mj-body" and child is not body:
            tags.report_defect(*child.place, "a document has only one <mj-body>")
        elif child.name == "mj-raw" and child.attributes.get("position") != "file-start":
            tags.report_defect(*child.place, '<mj-raw> directly inside <mjml> needs position="file-start"')
    return body


def _is_mjml(token: HtmlToken) -> bool:
    return token.kind in ("open", "close") and (token.name == "mjml" or token.name.startswith("mj-"))
