"""MJML to HTML, in process."""

import re

import mrml

from postroom_core.templates.language.markup import VOID_ELEMENTS, pieces
from postroom_core.templates.language.program import MAX_OUTPUT_LENGTH, TooLargeError
from postroom_core.templates.language.syntax import Tags

# mrml recurses on the native stack, where an overflow would end the process.
MAX_DEPTH = 64
# More would not fit in a mail. mrml builds its whole output before anyone can measure it.
MAX_ELEMENTS = 2000
# One tag's attributes can be inherited by every element.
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


def _is_well_formed(marked: str, tags: Tags) -> bool:
    """mrml passes unknown elements on, and reports a missing end tag without its place."""
    problems: list[tuple[int, str]] = []
    opened: list[tuple[str, int]] = []
    line = 1
    for piece in pieces(marked):
        name = piece.name[:40]
        if piece.kind == "open" and name.startswith("mj-") and name not in _ELEMENTS:
            problems.append((line, f"<{name}> is not an MJML element that Postroom supports"))
        if piece.kind == "raw" or (
            piece.kind == "open" and name not in VOID_ELEMENTS and not piece.source.endswith("/>")
        ):
            opened.append((name, line))
            if len(opened) > MAX_DEPTH:
                problems.append((line, f"elements may be nested at most {MAX_DEPTH} deep"))
                break
        elif piece.kind == "close" and name not in VOID_ELEMENTS:
            if not opened or opened[-1][0] != name:
                expected = f"; <{opened[-1][0]}> of line {opened[-1][1]} is still open" if opened else ""
                problems.append((line, f"</{name}> closes nothing here{expected}"))
                break
            opened.pop()
        line += piece.source.count("\n")
    else:
        problems += [(line, f"<{name}> is never closed") for name, line in opened[-1:]]
    for line, message in problems:
        tags.report("body", line, message)
    return not problems


def _is_of_a_size_to_build(marked: str, tags: Tags) -> bool:
    elements = [piece for piece in pieces(marked) if piece.kind == "open" and piece.name in _ELEMENTS]
    images = sum(element.name == "mj-carousel-image" for element in elements)
    if len(elements) > MAX_ELEMENTS or images > _MAX_CAROUSEL_IMAGES:
        tags.report("body", None, f"may hold {MAX_ELEMENTS} MJML elements, {_MAX_CAROUSEL_IMAGES} of them in carousels")
        return False
    if len(elements) * max((len(element.source) for element in elements), default=0) > _MAX_INHERITED:
        raise TooLargeError
    return True


def mjml_html(marked: str, tags: Tags) -> str:
    """Empty when the source has a problem. No file is read, and no web font is added that the source does not name."""
    if not (_is_well_formed(marked, tags) and _is_of_a_size_to_build(marked, tags)):
        return ""
    try:
        return mrml.to_html(marked, render_options=mrml.RenderOptions(fonts={})).content
    except OSError as error:
        message, _, position = str(error).partition(" in root template")
        offset = re.search(r"position (\d+)", position)
        line = marked.encode()[: int(offset[1])].count(b"\n") + 1 if offset else None
        tags.report("body", line, f"is not valid MJML: {message}")
        return ""
