"""Mail whose command holds its subject and body."""

from postroom.choices import Category
from postroom.commands import Email
from postroom.email.headers import one_line
from postroom.templates.compiler import Expansion
from postroom.templates.definition import MAX_SOURCE_LENGTH
from postroom.templates.layout import Ending, Layout
from postroom.templates.markup import body_span
from postroom.templates.plain_text import plain_text
from postroom.templates.program import MAX_OUTPUT_LENGTH, TooLargeError
from postroom.templates.syntax import without_marks
from postroom.templates.values import Faults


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
    except TooLargeError as error:
        faults.add("too_large", "markdown", str(error))
        body, text = None, ""
    text = command.text or text or plain_text(without_marks(command.html or ""))
    if body is not None and not command.html:
        return Expansion(subject, text, layout.beginning(locale) + body), layout.ending(locale)
    html, closing = command.html or None, ""
    if html and command.category and command.category.optional:
        end = body_span(html)[1]
        html, closing = html[:end], html[end:]
    return Expansion(subject, text, html), layout.bare_ending(locale, command.category is Category.MARKETING, closing)
