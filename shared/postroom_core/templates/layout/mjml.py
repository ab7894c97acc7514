"""Compiles MJML to HTML with mrml, after checking that the source is safe to give it."""

import re

import mrml

from postroom_core.templates.language.html_tokenizer import VOID_ELEMENTS, tokenize
from postroom_core.templates.language.program import MAX_OUTPUT_LENGTH, TooLargeError
from postroom_core.templates.language.syntax import Tags

# mrml recurses on the native stack, where an overflow would end the process.
MAX_DEPTH = 64
# More elements would not fit in a mail, and mrml builds its whole output before we can measure it.
MAX_ELEMENTS = 2000
# Every element can inherit one tag's attributes, so the longest tag times the number of elements is limited too.
_MAX_INHERITED = 10 * MAX_OUTPUT_LENGTH
# A carousel's style sheet grows with the square of its images.
_MAX_CAROUSEL_IMAGES = 50

_ELEMENTS = frozenset(
    "mj-" + name
    for name in re.findall(
        r"\S+",
        """accordion accordion-element accordion-text accordion-title all attributes body breakpoint button carousel
        carousel-image class column divider font group head hero image navbar navbar-link preview raw section social
        social-element spacer style table text title wrapper""",
    )
)


def _is_well_formed(source: str, tags: Tags) -> bool:
    """Finds what mrml does not: it lets unknown elements through, and gives no line for a missing end tag."""
    problems: list[tuple[int, str]] = []
    opened: list[tuple[str, int]] = []
    line = 1
    for token in tokenize(source):
        name = token.name[:40]
        if token.kind == "open" and name.startswith("mj-") and name not in _ELEMENTS:
            problems.append((line, f"<{name}> is not an MJML element that Postroom supports"))
        if token.kind == "raw" or (
            token.kind == "open" and name not in VOID_ELEMENTS and not token.source.endswith("/>")
        ):
            opened.append((name, line))
            if len(opened) > MAX_DEPTH:
                problems.append((line, f"elements may be nested at most {MAX_DEPTH} deep"))
                break
        elif token.kind == "close" and name not in VOID_ELEMENTS:
            if not opened or opened[-1][0] != name:
                expected = f"; <{opened[-1][0]}> of line {opened[-1][1]} is still open" if opened else ""
                problems.append((line, f"</{name}> closes nothing here{expected}"))
                break
            opened.pop()
        line += token.source.count("\n")
    else:
        problems += [(line, f"<{name}> is never closed") for name, line in opened[-1:]]
    for line, message in problems:
        tags.report("body", line, message)
    return not problems


def _is_small_enough(source: str, tags: Tags) -> bool:
    elements = [token for token in tokenize(source) if token.kind == "open" and token.name in _ELEMENTS]
    images = sum(element.name == "mj-carousel-image" for element in elements)
    if len(elements) > MAX_ELEMENTS or images > _MAX_CAROUSEL_IMAGES:
        tags.report("body", None, f"may hold {MAX_ELEMENTS} MJML elements, {_MAX_CAROUSEL_IMAGES} of them in carousels")
        return False
    if len(elements) * max((len(element.source) for element in elements), default=0) > _MAX_INHERITED:
        raise TooLargeError
    return True


def mjml_html(source: str, tags: Tags) -> str:
    """Returns "" if the source has a problem. It reads no file, and adds only the web fonts that the source names."""
    if not (_is_well_formed(source, tags) and _is_small_enough(source, tags)):
        return ""
    try:
        return mrml.to_html(source, render_options=mrml.RenderOptions(fonts={})).content
    except OSError as error:
        message, _, position = str(error).partition(" in root template")
        offset = re.search(r"position (\d+)", position)
        line = source.encode()[: int(offset[1])].count(b"\n") + 1 if offset else None
        tags.report("body", line, f"is not valid MJML: {message}")
        return ""
