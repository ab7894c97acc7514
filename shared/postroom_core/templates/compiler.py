"""Turns a version into programs, once for each brand."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

from postroom.results import Reason
from postroom_core.runtime.addresses import one_line
from postroom_core.templates.costs import INLINE_LIST_VALUES, INLINE_OUTPUT_LENGTH
from postroom_core.templates.definition import MAX_SUBJECT_LENGTH, TemplateKind, TemplateSource
from postroom_core.templates.language.markup import body_span
from postroom_core.templates.language.places import Places, place_in_text
from postroom_core.templates.language.program import MAX_OUTPUT_LENGTH, Assembler, TooLargeError
from postroom_core.templates.language.scopes import Scope
from postroom_core.templates.language.syntax import BLOCK_MARK, MARK, MARK_START, Tags
from postroom_core.templates.language.values import MAX_LIST_VALUES, Faults, Reader
from postroom_core.templates.language.variables import Type, Variable, walk
from postroom_core.templates.layout.markdown import marked_markdown_html
from postroom_core.templates.layout.mjml import mjml_html
from postroom_core.templates.layout.page import Layout, hidden_preheader
from postroom_core.templates.layout.plain_text import plain_text

_BRAND_FIELDS = ("label", "site_url", "logo_url", "postal_address")
_BRAND = Variable(
    name="brand", type=Type.RECORD, fields=[Variable(name=name, required=False) for name in _BRAND_FIELDS]
)
_LINE_OF_BLOCK_MARKS = re.compile(rf"^[ \t]*+((?:{BLOCK_MARK.pattern}[ \t]*)+)\n", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Expansion:
    """A mail up to its footer."""

    subject: str
    text: str
    html: str | None


class Compiled:
    """Expand it only while `problems` is empty."""

    def __init__(self, content: TemplateSource, layout: Layout) -> None:
        self.content = content
        self._brand = {name: getattr(layout.brand, name) for name in _BRAND_FIELDS}
        self._own_brand_variable = any(variable.name == _BRAND.name for variable in content.variables)
        variables = content.variables if self._own_brand_variable else [*content.variables, _BRAND]
        tags = Tags()
        assembler = Assembler(tags, Scope((), Variable.model_construct(name="", type=Type.RECORD, fields=variables)))

        self._subject = assembler.assemble(tags.mark("subject", content.subject), as_html=False)
        preheader = hidden_preheader(escape(tags.mark("preheader", content.preheader))) if content.preheader else ""
        body = _body_html(content, layout, tags)
        self.closing_html: str | None = None
        """What follows the footer in a design of the template's own; None in the brand's layout."""
        if content.kind is TemplateKind.MARKDOWN:
            html = layout.beginning(content.locale, preheader) + body
        else:
            start, end = body_span(body)
            if MARK_START in body[end:]:
                tags.blame(MARK.findall(body[end:])[0][1], "comes after the end of the page")
            html, self.closing_html = body[:start] + preheader + body[start:end], body[end:]
        self._html = assembler.assemble(html, as_html=True)
        if content.text:
            text = place_in_text(_LINE_OF_BLOCK_MARKS.sub(_without_spaces, tags.mark("text", content.text)))
        else:
            text = "" if tags.problems else plain_text(body, templated=True)
        self._text = assembler.assemble(text, as_html=False)

        _check_declarations(content, tags)
        self.problems = sorted(
            tags.problems, key=lambda problem: (problem.part != "subject", problem.part, problem.line or 0)
        )
        self.loose_uses = list(assembler.uses)

    def expand(
        self, variables: Mapping[str, Any], locale: str, *, briefly: bool = False
    ) -> tuple[Expansion, list[Reason]]:
        """With reasons, the expansion is of no use. If it must work `briefly` and cannot, it raises `TooLargeError`."""
        faults = Faults()
        room = INLINE_OUTPUT_LENGTH if briefly else MAX_OUTPUT_LENGTH
        reader = Reader(variables, locale, faults, INLINE_LIST_VALUES if briefly else MAX_LIST_VALUES)
        values = reader.read(self.content.variables)
        if briefly and reader.out_of_room:
            raise TooLargeError
        if not self._own_brand_variable:
            values["brand"] = self._brand
        try:
            subject = one_line(self._subject.expand(values, faults, room)).strip()
            expansion = Expansion(
                subject, self._text.expand(values, faults, room).strip("\n"), self._html.expand(values, faults, room)
            )
        except TooLargeError as error:
            if briefly:
                raise
            faults.add("too_large", "variables", str(error))
            return Expansion("", "", None), faults.reasons
        if not faults.reasons and not 0 < len(subject) <= MAX_SUBJECT_LENGTH:
            faults.add("invalid_variable", "variables", f"must make a subject of 1 to {MAX_SUBJECT_LENGTH} characters")
        return expansion, faults.reasons


def _without_spaces(line: re.Match[str]) -> str:
    return "".join(line[1].split())


def _body_html(content: TemplateSource, layout: Layout, tags: Tags) -> str:
    marked = tags.mark("body", content.body)
    earlier_problems = len(tags.problems)
    try:
        if content.kind is TemplateKind.MARKDOWN:
            html = marked_markdown_html(marked, layout.styles, tags)
        else:
            html = mjml_html(marked, tags) if content.kind is TemplateKind.MJML else marked
    except TooLargeError as error:
        tags.report("body", None, str(error))
    if len(tags.problems) > earlier_problems:
        # The names in it can still be checked.
        return "".join(mark[0] for mark in MARK.finditer(marked))
    for _, number in set(MARK.findall(marked)) - set(MARK.findall(html)):
        tags.blame(number, "would not show, as in a row with more cells than its header")
    return Places(tags, whole_elements=content.kind is TemplateKind.MARKDOWN).place(html)


def _check_declarations(content: TemplateSource, tags: Tags) -> None:
    for part in ("subject", "body"):
        if not getattr(content, part).strip():
            tags.report(part, None, "is empty")
    strings = {variable.name for variable in content.variables if variable.type is Type.STRING}
    for name, variable in walk(content.variables):
        if variable.currency_variable and variable.currency_variable not in strings:
            tags.report("variables", None, f"{name} takes its currency from a string that is not declared")
