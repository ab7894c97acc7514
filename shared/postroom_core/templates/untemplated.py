"""Renders a request that has its own subject and body instead of a template."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from postroom.addresses import one_line
from postroom.enums import Category
from postroom_core.mime.html_tokenizer import body_span
from postroom_core.mime.plain_text import plain_text
from postroom_core.templates.language.letters import direction_of
from postroom_core.templates.language.program import TooLargeError
from postroom_core.templates.language.syntax import without_placeholders
from postroom_core.templates.language.values import ErrorCollector
from postroom_core.templates.layout.markdown import Styles, markdown_html
from postroom_core.templates.layout.page import Footer, Layout, Page
from postroom_core.templates.render_worker import (
    INLINE_MICROSECONDS,
    WorkerResults,
    html_microseconds,
    markdown_microseconds,
)
from postroom_core.templates.request import Rendered, RenderRequest

T = TypeVar("T")

# An announcement sends the same Markdown many times in a row, so the latest few bodies are cached.
_CACHED_BODIES = 8


def render_untemplated(
    request: RenderRequest, layout: Layout, locale: str, errors: ErrorCollector, results: WorkerResults
) -> tuple[Rendered, Footer]:
    """The producer's own HTML and text are left unchanged, apart from the footer that the category may require."""
    subject = one_line(request.subject or "").strip()
    page = layout.page(locale, direction_of(request.markdown or "", locale))
    body, text = _markdown(request.markdown, layout, page, errors, results) if request.markdown else (None, "")
    text = request.text or text
    if not text and request.html:
        text = _parse_html(plain_text, without_placeholders(request.html), results)
    if body is not None and not request.html:
        return Rendered(subject, text, page.start + body), page.footer
    html, closing = request.html or None, ""
    if html and request.category and request.category.optional:
        end = _parse_html(body_span, html, results)[1]
        html, closing = html[:end], html[end:]
    footer = page.minimal_footer(closing, with_address=request.category is Category.MARKETING)
    return Rendered(subject, text, html), footer


def _markdown(
    source: str, layout: Layout, page: Page, errors: ErrorCollector, results: WorkerResults
) -> tuple[str | None, str]:
    """Returns the HTML and the plain text, from the layout's cache if they are there."""
    cache, key = layout.recent_markdown, (page.typography, source)
    if key in cache:
        return cache[key]
    if markdown_microseconds(source) <= INLINE_MICROSECONDS:
        rendered = _render_markdown(source, page.styles)
    else:
        rendered = results.get((layout, key), "markdown", partial(_render_markdown, source, page.styles))
    if isinstance(rendered, TooLargeError):
        errors.add("too_large", "markdown", str(rendered))
        return None, ""
    cache[key] = rendered
    if len(cache) > _CACHED_BODIES:
        del cache[next(iter(cache))]
    return rendered


def _render_markdown(source: str, styles: Styles) -> tuple[str, str] | TooLargeError:
    """Returns the error instead of raising it, because a worker would turn it into a `WorkerError`."""
    try:
        html = markdown_html(without_placeholders(source), styles)
    except TooLargeError as error:
        return error
    return html, plain_text(html)


def _parse_html(parse: Callable[[str], T], html: str, results: WorkerResults) -> T:
    if html_microseconds(html) <= INLINE_MICROSECONDS:
        return parse(html)
    return results.get((parse, html), "html", partial(parse, html))
