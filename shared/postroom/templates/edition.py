"""One version of a template, ready to be filled in."""

from collections.abc import Mapping
from typing import Any

from postroom.choices import Category
from postroom.templates.compiler import Compiled, Expansion
from postroom.templates.definition import Content, Template
from postroom.templates.layout import Ending, Layout
from postroom.templates.locales import language_of
from postroom.templates.values import Faults
from postroom.templates.variables import Tables, classified_names


class Edition:
    def __init__(self, template: Template, number: int | None, content: Content, approved: bool, tables: Tables):
        self.template = template
        self.number = number
        """None for a built-in template."""
        self.content = content
        self.approved = approved
        self.classified = bool(classified_names(content.variables, tables))
        self._compiled: dict[Layout, Compiled] = {}
        self._endings: dict[tuple[Layout, bool], Ending] = {}

    def compiled(self, layout: Layout) -> Compiled:
        if layout not in self._compiled:
            self._compiled[layout] = Compiled(self.content, layout)
        return self._compiled[layout]

    def locale_for(self, wanted: str) -> str:
        """Dates follow the reader's locale, unless the version is known to be written in another language."""
        own = self.content.locale
        return wanted if not own or (language_of(wanted) == language_of(own) and "-" in wanted) else own

    def expand(self, variables: Mapping[str, Any], locale: str, layout: Layout, faults: Faults) -> Expansion:
        compiled = self.compiled(layout)
        if compiled.problems:
            faults.add("invalid_template", "template", f"no longer compiles: {compiled.problems[0]}")
            return Expansion("", "", None)
        return compiled.expand(variables, self.locale_for(locale), faults)

    def ending(self, layout: Layout, category: Category) -> Ending:
        marketing = category is Category.MARKETING
        if (layout, marketing) not in self._endings:
            closing, locale = self.compiled(layout).closing_html, self.content.locale
            self._endings[layout, marketing] = (
                layout.ending(locale) if closing is None else layout.bare_ending(locale, marketing, closing)
            )
        return self._endings[layout, marketing]
