"""Compiles MJML to HTML with mrml, after checking that the source is safe to give it."""

import re
from collections.abc import Iterator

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


def _markup_problems(source: str) -> Iterator[tuple[int, str]]:
    """Yields each problem with its line. mrml lets unknown elements through, and gives no line for an unclosed one."""
    opened: list[tuple[str, int]] = []
    line = 1
    for token in tokenize(source):
        name = token.name[:40]
        if token.kind == "open" and name.startswith("mj-") and name not in _ELEMENTS:
            yield line, f"<{name}> is not an MJML element that Postroom supports"
        if token.kind == "raw" or (
            token.kind == "open" and name not in VOID_ELEMENTS and not token.source.endswith("/>")
        ):
            opened.append((name, line))
            if len(opened) > MAX_DEPTH:
                yield line, f"elements may be nested at most {MAX_DEPTH} deep"
                return
        elif token.kind == "close" and name not in VOID_ELEMENTS:
            if not opened or opened[-1][0] != name:
                expected = f"; <{opened[-1][0]}> of line {opened[-1][1]} is still open" if opened else ""
                yield line, f"</{name}> closes nothing here{expected}"
                return
            opened.pop()
        line += token.source.count("\n")
    if opened:
        name, line = opened[-1]
        yield line, f"<{name}> is never closed"


def _check_size(source: str) -> None:
    elements = [token for token in tokenize(source) if token.kind == "open" and token.name in _ELEMENTS]
    images = sum(element.name == "mj-carousel-image" for element in elements)
    if len(elements) > MAX_ELEMENTS or images > _MAX_CAROUSEL_IMAGES:
        raise TooLargeError(f"may hold {MAX_ELEMENTS} MJML elements, {_MAX_CAROUSEL_IMAGES} of them in carousels")
    if len(elements) * max((len(element.source) for element in elements), default=0) > _MAX_INHERITED:
        raise TooLargeError


def mjml_html(source: str, tags: Tags) -> str:
    """Returns "" if the source is not valid. It reads no file, and adds only the web fonts that the source names."""
    if problems := list(_markup_problems(source)):
        for line, message in problems:
            tags.report("body", line, message)
        return ""
    _check_size(source)
    try:
        return mrml.to_html(source, render_options=mrml.RenderOptions(fonts={})).content
    except OSError as error:
        message, _, position = str(error).partition(" in root template")
        offset = re.search(r"position (\d+)", position)
        error_line = source.encode()[: int(offset[1])].count(b"\n") + 1 if offset else None
        tags.report("body", error_line, f"is not valid MJML: {message}")
        return ""
    except BaseException as error:
        # mrml panics at a > that closely follows a character outside ASCII. A panic's class cannot be imported.
        if type(error).__name__ != "PanicException":
            raise
        tags.report("body", None, "is not MJML that Postroom can read; write &gt; for each > in its text")
        return ""
