"""Applies `mj-html-attributes` and inline `mj-style` to the elements that their CSS selectors match.

Only the opening tags of those elements are written again. An HTML parser and serializer would move a loop's placeholder
out of its table, and close the tags that a template leaves open on purpose.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from xml.etree import ElementTree

import cssselect2
import tinycss2

from postroom_core.mime.html_tokenizer import (
    VOID_ELEMENTS,
    HtmlToken,
    attribute_matches,
    attributes,
    tokenize,
)
from postroom_core.templates.language.links import LinkChecker
from postroom_core.templates.language.program import MAX_OUTPUT_LENGTH, TooLargeError
from postroom_core.templates.language.syntax import BLOCK_PLACEHOLDER, PLACEHOLDER, Tags
from postroom_core.templates.layout.mjml.head import Attributes
from postroom_core.templates.layout.mjml.parser import Element, Place

# cssselect2 recurses into a selector and through an element's ancestors, and tinycss2 into brackets.
_MAX_SELECTOR_LENGTH = 500
_MAX_BRACKET_DEPTH = 20
_MAX_HTML_DEPTH = 256
# For `~`, cssselect2 keeps a list of each element's earlier siblings.
_MAX_SIBLINGS = 2500
_MAX_APPLIED = 10 * MAX_OUTPUT_LENGTH

_DECLARATION = re.compile(r"""(?:&#?\w++;|\([^)]*+\)?|'[^']*+'?|"[^"]*+"?|[^;])++""")
_IMPORTANT = re.compile(r"!\s*+important$", re.IGNORECASE)
_NEVER_INLINE = re.compile(r":(?:hover|active|focus|visited|link)\b|::|:-")
_ATTRIBUTE_NAME = re.compile(r"[A-Za-z_:][\w:.-]*")
_WHOLE_URL = re.compile(r"""url\(['"]?([^'"]+)['"]?\)""")
_NOT_SHOWN = frozenset({"head", "title", "base", "link", "style", "meta", "script", "noscript"})
_TABLE_PARTS = frozenset({"table", "caption", "colgroup", "col", "thead", "tbody", "tfoot", "tr", "th", "td"})
# Outlook reads these attributes of a table better than it reads the properties.
_TABLE_ATTRIBUTES = {
    "background-color": "bgcolor",
    "background-image": "background",
    "text-align": "align",
    "vertical-align": "valign",
}
# The open elements that each tag ends, when their own end tags are left out.
_ENDS = dict.fromkeys(
    ("p", "div", "table", "ul", "ol", "blockquote", "hr", *(f"h{n}" for n in range(1, 7))), ("p",)
) | {
    "li": ("li",),
    "dt": ("dt", "dd"),
    "dd": ("dt", "dd"),
    "td": ("td", "th"),
    "th": ("td", "th"),
    "tr": ("tr", "td", "th"),
}


class _Declaration(NamedTuple):
    name: str
    value: str
    important: bool


def set_html_attributes(html: str, selectors: list[Element], tags: Tags, links: LinkChecker) -> str:
    matcher = cssselect2.Matcher()
    for selector in selectors:
        given = {}
        for child in selector.children:
            if _ATTRIBUTE_NAME.fullmatch(name := child.attributes.get("name", "").lower()):
                links.check_attribute(name, child.content, *child.content_place)
                given[name] = child.content
            else:
                tags.report_defect(*child.place, "<mj-html-attribute> needs the name of an attribute")
        for compiled in _compile(selector.attributes.get("path", ""), selector.place, tags):
            # The later selector wins, whatever its specificity.
            compiled.specificity = (0, 0, 0)
            matcher.add_selector(compiled, list(given.items()))
    return _rewrite(html, matcher, lambda _, matched: dict(matched))


def inline_styles(html: str, sheets: list[Element], tags: Tags) -> str:
    """As in mjml, at-rules such as `@media` and rules for states such as `:hover` are left out."""
    matcher = cssselect2.Matcher()
    for sheet in sheets:
        for _, number in PLACEHOLDER.findall(sheet.content):
            tags.report_tag(number, "cannot stand in a style sheet")
        for rule in tinycss2.parse_stylesheet(sheet.content, skip_comments=True, skip_whitespace=True):
            place = Place(sheet.content_place.part, sheet.content_place.line + rule.source_line - 1)
            if rule.type == "at-rule":
                continue
            if rule.type == "error" or not _is_plain([*rule.prelude, *rule.content]):
                tags.report_defect(*place, "has CSS that cannot be made inline: it is broken or nested, or uses var()")
                continue
            declarations = [one._replace(value=_for_attribute(one.value)) for one in _parse(_serialize(rule.content))]
            for selector in _split_at_commas(rule.prelude):
                for compiled in () if _NEVER_INLINE.search(selector) else _compile(selector, place, tags):
                    matcher.add_selector(compiled, declarations)
    return _rewrite(html, matcher, _styled)


def _is_plain(nodes: list[Any], depth: int = 0) -> bool:
    return depth < _MAX_BRACKET_DEPTH and not any(
        node.type in ("error", "{} block")
        or (node.type == "function" and (node.lower_name == "var" or not _is_plain(node.arguments, depth + 1)))
        or (node.type.endswith("block") and not _is_plain(node.content, depth + 1))
        for node in nodes
    )


def _serialize(nodes: list[Any]) -> str:
    return "".join(node.serialize() for node in nodes if node.type != "comment").strip()


def _split_at_commas(nodes: list[Any]) -> Iterator[str]:
    commas = [index for index, node in enumerate(nodes) if node.type == "literal" and node.value == ","]
    for start, end in zip([-1, *commas], [*commas, len(nodes)], strict=True):
        yield _serialize(nodes[start + 1 : end])


def _for_attribute(value: str) -> str:
    return value.replace('"', "&quot;" if "'" in value else "'")


def _compile(selector: str, place: Place, tags: Tags) -> list[Any]:
    try:
        if len(selector) <= _MAX_SELECTOR_LENGTH:
            return [one for one in cssselect2.compile_selector_list(selector) if not one.pseudo_element]
    # cssselect2 turns a selector into a Python expression, which can be nested too deeply to compile.
    except (cssselect2.SelectorError, SyntaxError, RecursionError):
        pass
    tags.report_defect(*place, f"“{PLACEHOLDER.sub('…', selector)[:60]}” is not a CSS selector that Postroom supports")
    return []


def _parse(style: str) -> list[_Declaration]:
    parts = (declaration.partition(":") for declaration in _DECLARATION.findall(style))
    return [
        _Declaration(name.strip(), _IMPORTANT.sub("", value.strip()).rstrip(), bool(_IMPORTANT.search(value.strip())))
        for name, _, value in parts
        if name.strip() and value.strip()
    ]


def _styled(element: ElementTree.Element, matched: list[_Declaration]) -> Attributes:
    """Returns the attributes to set. `matched` is in the order of the cascade, so later declarations win."""
    if element.tag in _NOT_SHOWN:
        return {}
    own = element.get("style", "")
    # A block may hold several declarations, so such a style is kept in one piece.
    own_declarations = [_Declaration("", own, False)] if BLOCK_PLACEHOLDER.search(own) else _parse(own)
    winners: dict[str, _Declaration] = {}
    for declaration in sorted([*matched, *own_declarations], key=lambda one: one.important):
        winners.pop(declaration.name, None)
        winners[declaration.name] = declaration
    winners.pop("content", None)
    changes = {"style": ";".join(f"{name}:{value}" if name else value for name, value, _ in winners.values())}
    for name, value, _ in winners.values():
        if name in ("width", "height") and element.tag in ("table", "td", "th", "img"):
            if "px" in value or "auto" in value or ("%" in value and element.tag != "img"):
                changes[name] = value.replace("px", "")
        elif name in _TABLE_ATTRIBUTES and element.tag in _TABLE_PARTS and "-gradient(" not in value:
            url = _WHOLE_URL.fullmatch(value)
            changes[_TABLE_ATTRIBUTES[name]] = url[1] if url else value
    return changes


def _tree(html: str) -> tuple[ElementTree.Element, dict[ElementTree.Element, HtmlToken]]:
    """Returns a root above the page's elements, and the opening tag of each."""
    path, open_names = [ElementTree.Element("")], Counter[str]()
    openings = {}
    for token in tokenize(html):
        if token.kind == "open":
            while path[-1].tag in _ENDS.get(token.name, ()):
                open_names[path.pop().tag] -= 1
            if len(path) > _MAX_HTML_DEPTH or len(path[-1]) == _MAX_SIBLINGS:
                limits = f"nested {_MAX_HTML_DEPTH} deep, with {_MAX_SIBLINGS} elements side by side"
                raise TooLargeError(f"has selectors, so its HTML may be {limits}")
            element = ElementTree.SubElement(path[-1], token.name, attributes(token))
            openings[element] = token
            if token.name not in VOID_ELEMENTS and not token.source.endswith("/>"):
                path.append(element)
                open_names[element.tag] += 1
        elif token.kind == "close" and open_names[token.name]:
            while (closed := path.pop().tag) != token.name:
                open_names[closed] -= 1
            open_names[closed] -= 1
        elif token.kind == "text":
            path[-1].text = token.source
    return path[0], openings


def _rewrite(html: str, matcher: Any, change: Callable[[ElementTree.Element, list[Any]], Attributes]) -> str:
    """`change` gets an element and the entries of all the lists that were added with the selectors that match it."""
    root, openings = _tree(html)
    output, position, applied = [], 0, 0
    for wrapper in cssselect2.ElementWrapper.from_html_root(root).iter_subtree():
        element = wrapper.etree_element
        try:
            lists = [] if element is root else [entries for *_, entries in matcher.match(wrapper)]
        except RecursionError:
            raise TooLargeError("has too many elements in a row for a selector with ~") from None
        applied += sum(len(entry[0]) + len(entry[1]) + 20 for entries in lists for entry in entries)
        if applied > _MAX_APPLIED:
            raise TooLargeError
        if lists and (changes := change(element, [entry for entries in lists for entry in entries])):
            token = openings[element]
            output += [html[position : token.start], _with_attributes(token, changes)]
            position = token.start + len(token.source)
    return "".join(output) + html[position:]


def _with_attributes(token: HtmlToken, changes: Attributes) -> str:
    kept = [match[0] for match in attribute_matches(token) if match[1].lower() not in changes]
    added = ['{}="{}"'.format(name, value.replace('"', "&quot;")) for name, value in changes.items()]
    end = " />" if token.source.endswith("/>") else ">"
    return " ".join([token.source[: len(token.name) + 1], *kept, *added]) + end
