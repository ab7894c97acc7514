"""Mail whose command holds its subject and body."""

from collections.abc import Callable
from typing import TypeVar

from postroom.commands import Email
from postroom.enums import Category
from postroom_core.runtime.addresses import one_line
from postroom_core.templates.compiler import Expansion
from postroom_core.templates.costs import INLINE_MICROSECONDS, html_cost, markdown_cost
from postroom_core.templates.definition import MAX_SOURCE_LENGTH
from postroom_core.templates.language.markup import body_span
from postroom_core.templates.language.program import MAX_OUTPUT_LENGTH, TooLargeError
from postroom_core.templates.language.syntax import without_marks
from postroom_core.templates.language.values import Faults
from postroom_core.templates.layout.markdown import Styles, markdown_html
from postroom_core.templates.layout.page import Ending, Layout
from postroom_core.templates.layout.plain_text import plain_text
from postroom_core.templates.render_worker import WorkerResults

T = TypeVar("T")


def check_untemplated(command: Email, faults: Faults) -> None:
    # Mail with an envelope was finished by another program, and SMTP asks for neither a subject nor a body.
    if not (command.envelope or (command.subject and one_line(command.subject).strip())):
        faults.add("missing_subject", "subject", "is required in mail without a template")
    if not (command.envelope or command.markdown or command.html or command.text):
        faults.add("missing_body", "template", "give a template, or a subject with markdown, html or text")
    if command.template_version is not None:
        faults.add("conflicting_fields", "template_version", "needs a template")
    for name, limit in (("markdown", MAX_SOURCE_LENGTH), ("html", MAX_OUTPUT_LENGTH), ("text", MAX_OUTPUT_LENGTH)):
        if len(getattr(command, name) or "") > limit:
            faults.add("too_large", name, f"may hold at most {limit} characters")


def expand_untemplated(
    command: Email, layout: Layout, locale: str, faults: Faults, renderings: WorkerResults
) -> tuple[Expansion, Ending]:
    """The producer's own HTML and text go out as they came, apart from a footer that the category calls for."""
    subject = one_line(command.subject or "").strip()
    body, text = _markdown(command.markdown, layout, faults, renderings) if command.markdown else (None, "")
    text = command.text or text
    if not text and command.html:
        text = _parse_html(_html_text, command.html, renderings)
    if body is not None and not command.html:
        return Expansion(subject, text, layout.beginning(locale) + body), layout.ending(locale)
    html, closing = command.html or None, ""
    if html and command.category and command.category.optional:
        end = _parse_html(body_span, html, renderings)[1]
        html, closing = html[:end], html[end:]
    return Expansion(subject, text, html), layout.bare_ending(locale, command.category is Category.MARKETING, closing)


def _markdown(source: str, layout: Layout, faults: Faults, renderings: WorkerResults) -> tuple[str | None, str]:
    if recent := layout.recent_markdown.get(source):
        return recent
    if markdown_cost(source) <= INLINE_MICROSECONDS:
        rendered = _render_markdown(source, layout.styles)
    else:
        rendered = renderings.get((layout, source), "markdown", _render_markdown, source, layout.styles)
    if isinstance(rendered, TooLargeError):
        faults.add("too_large", "markdown", str(rendered))
        return None, ""
    layout.remember_markdown(source, rendered)
    return rendered


def _render_markdown(source: str, styles: Styles) -> tuple[str, str] | TooLargeError:
    """The error is returned, since a worker process passes on nothing of what is raised."""
    try:
        html = markdown_html(without_marks(source), styles)
    except TooLargeError as error:
        return error
    return html, plain_text(html)


def _parse_html(parse: Callable[[str], T], html: str, renderings: WorkerResults) -> T:
    if html_cost(html) <= INLINE_MICROSECONDS:
        return parse(html)
    return renderings.get((parse, html), "html", parse, html)


def _html_text(html: str) -> str:
    return plain_text(without_marks(html))
