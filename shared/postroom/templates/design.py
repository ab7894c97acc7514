"""What one command's mail will look like."""

from dataclasses import dataclass
from typing import Any

from postroom.choices import Category
from postroom.commands import Email
from postroom.email.headers import one_line
from postroom.templates.brand import Brand
from postroom.templates.compiler import TOO_LARGE, Expansion
from postroom.templates.definition import MAX_SOURCE_LENGTH
from postroom.templates.layout import Ending, Layout
from postroom.templates.markup import body_span
from postroom.templates.plain_text import plain_text
from postroom.templates.program import MAX_OUTPUT_LENGTH, TooLargeError
from postroom.templates.syntax import without_marks
from postroom.templates.values import Faults


@dataclass(frozen=True, slots=True)
class Rendered:
    subject: str
    text: str
    html: str | None
    snapshot: dict[str, Any]


@dataclass(slots=True)
class Design:
    category: Category
    brand: Brand | None
    expansion: Expansion
    ending: Ending
    snapshot: dict[str, Any]
    classified: bool = False
    template: str | None = None
    template_version: int | None = None
    locale: str | None = None

    def render(self, unsubscribe_url: str | None) -> Rendered:
        subject, text, html = self.expansion.subject, self.expansion.text, self.expansion.html
        footer = self.ending.plain(unsubscribe_url)
        return Rendered(
            subject,
            text.rstrip("\n") + footer if footer else text,
            None if html is None else html + self.ending.html(unsubscribe_url),
            self.snapshot,
        )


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


def expand_untemplated(command: Email, layout: Layout, locale: str, faults: Faults) -> tuple[Expansion, Ending]:
    """The producer's own HTML and text go out as they came, apart from a footer that the category calls for."""
    subject = one_line(command.subject or "").strip()
    try:
        body, text = layout.markdown(command.markdown) if command.markdown else (None, "")
    except TooLargeError:
        faults.add("too_large", "markdown", TOO_LARGE)
        body, text = None, ""
    text = command.text or text or plain_text(without_marks(command.html or ""))
    if body is not None and not command.html:
        return Expansion(subject, text, layout.beginning(locale) + body), layout.ending(locale)
    html, closing = command.html or None, ""
    if html and command.category and command.category.optional:
        end = body_span(html)[1]
        html, closing = html[:end], html[end:]
    return Expansion(subject, text, html), layout.bare_ending(locale, command.category is Category.MARKETING, closing)
