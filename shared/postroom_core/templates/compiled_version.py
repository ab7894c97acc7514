"""One version of a template, ready to be filled in."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from postroom.enums import Category
from postroom.results import Reason
from postroom_core.templates.compiler import Compiled, Expansion
from postroom_core.templates.costs import INLINE_COMPILE_MICROSECONDS, compile_cost
from postroom_core.templates.definition import Template, TemplateSource
from postroom_core.templates.language.locales import language_of
from postroom_core.templates.language.program import TooLargeError
from postroom_core.templates.language.values import Faults
from postroom_core.templates.language.variables import Tables, classified_names
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.layout.page import Ending, Layout
from postroom_core.templates.render_worker import COMPILE_SECONDS, WorkerResults


def _compile(content: TemplateSource, brand: Brand) -> Compiled:
    return Compiled(content, Layout(brand))


def _expand_or_offload(
    compiled: Compiled, variables: Mapping[str, Any], locale: str, renderings: WorkerResults
) -> tuple[Expansion, list[Reason]]:
    if (compiled, locale) not in renderings:
        with suppress(TooLargeError):
            return compiled.expand(variables, locale, briefly=True)
    return renderings.get((compiled, locale), "variables", Compiled.expand, compiled, variables, locale)


class CompiledVersion:
    def __init__(self, template: Template, number: int | None, content: TemplateSource, approved: bool, tables: Tables):
        self.template = template
        self.number = number
        """None for a built-in template."""
        self.content = content
        self.approved = approved
        self.classified = bool(classified_names(content.variables, tables))
        self._compiled: dict[Layout, Compiled] = {}
        self._endings: dict[tuple[Layout, bool], Ending] = {}

    def compiled(self, layout: Layout, renderings: WorkerResults | None) -> Compiled:
        """Without `renderings`, here and below, the work is done in this process, however long it takes."""
        if layout not in self._compiled:
            if renderings is None or compile_cost(self.content) <= INLINE_COMPILE_MICROSECONDS:
                self._compiled[layout] = Compiled(self.content, layout)
            else:
                self._compiled[layout] = renderings.get(
                    (self, layout), "template", _compile, self.content, layout.brand, seconds=COMPILE_SECONDS
                )
        return self._compiled[layout]

    def locale_for(self, wanted: str) -> str:
        """Dates follow the reader's locale, unless the version is known to be written in another language."""
        own = self.content.locale
        return wanted if not own or (language_of(wanted) == language_of(own) and "-" in wanted) else own

    def expand(
        self,
        variables: Mapping[str, Any],
        locale: str,
        layout: Layout,
        faults: Faults,
        renderings: WorkerResults | None,
    ) -> Expansion:
        """One `renderings` serves one set of variables."""
        compiled = self.compiled(layout, renderings)
        if compiled.problems:
            faults.add("invalid_template", "template", f"no longer compiles: {compiled.problems[0]}")
            return Expansion("", "", None)
        locale = self.locale_for(locale)
        if renderings is None:
            expansion, reasons = compiled.expand(variables, locale)
        else:
            expansion, reasons = _expand_or_offload(compiled, variables, locale, renderings)
        for reason in reasons:
            faults.add(reason.code, reason.field or "variables", reason.message)
        return expansion

    def ending(self, layout: Layout, category: Category) -> Ending:
        """Call it after `expand`."""
        marketing = category is Category.MARKETING
        if (layout, marketing) not in self._endings:
            closing, locale = self._compiled[layout].closing_html, self.content.locale
            self._endings[layout, marketing] = (
                layout.ending(locale) if closing is None else layout.bare_ending(locale, marketing, closing)
            )
        return self._endings[layout, marketing]
