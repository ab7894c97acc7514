"""Tries a version out: everything that stands in the way of activating it, and what it would look like."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from postroom.enums import Category
from postroom_core.runtime.worker import TimeLimitError, Worker
from postroom_core.templates import render_worker
from postroom_core.templates.compiled_version import CompiledVersion
from postroom_core.templates.definition import Template, TemplateSource
from postroom_core.templates.design import Design, Rendered
from postroom_core.templates.language.syntax import Problem
from postroom_core.templates.language.values import Faults
from postroom_core.templates.language.variables import classified_names, walk
from postroom_core.templates.layout.brand import PLAIN_BRAND, Brand
from postroom_core.templates.layout.page import Layout
from postroom_core.templates.render_worker import NeedsWorkerError, WorkerResults
from postroom_core.templates.rows import TemplateContext
from postroom_core.templates.sample import as_sent, sample_variables

SAMPLE_UNSUBSCRIBE_URL = "https://example.com/unsubscribe"

# Previews have a worker of their own, so that mail never waits for one.
_WORKER = Worker()
# Not the loop's own executor, whose few threads also resolve host names.
_THREADS = ThreadPoolExecutor(2)


@dataclass(frozen=True, slots=True)
class Review:
    problems: list[Problem]
    """The want of an approval is not among them; see `classified`."""
    classified: list[str]
    """The variables and fields for whose sake the version needs an approval."""
    variables: dict[str, Any]
    """What `rendered` was made with."""
    rendered: Rendered | None
    """None when the source or the variables are at fault."""


def review(
    template: Template,
    content: TemplateSource,
    context: TemplateContext,
    variables: dict[str, Any] | None = None,
    locale: str = "",
) -> Review:
    """With `variables`, those are used in place of the sample. `locale` is the reader's.

    What would take long runs in a worker process, under the time limit of a mail, and this call waits for it.
    """
    with suppress(NeedsWorkerError):
        return _review(template, content, context, variables, locale, WorkerResults())
    try:
        return _WORKER.call(render_worker.RENDER_SECONDS, _review, template, content, context, variables, locale, None)
    except TimeLimitError:
        problem = Problem("body", None, render_worker.too_slow())
        return Review([problem], classified_names(content.variables, context.tables), variables or {}, None)


async def review_in_thread(
    template: Template, content: TemplateSource, context: TemplateContext, variables: dict[str, Any] | None = None
) -> Review:
    return await asyncio.get_running_loop().run_in_executor(_THREADS, review, template, content, context, variables)


def _review(
    template: Template,
    content: TemplateSource,
    context: TemplateContext,
    variables: dict[str, Any] | None,
    locale: str,
    renderings: WorkerResults | None,
) -> Review:
    brand = context.brands.get(template.brand) if template.brand else context.default_brand
    layout = Layout(brand or PLAIN_BRAND)
    edition = CompiledVersion(template, None, content, False, context.tables)
    compiled = edition.compiled(layout, renderings)
    problems = list(compiled.problems)
    rendered = None
    if not problems:
        faults = Faults()
        variables = sample_variables(compiled) if variables is None else as_sent(variables)
        expansion = edition.expand(variables, locale or content.locale, layout, faults, renderings)
        problems += [Problem("sample", None, f"{reason.field} {reason.message}") for reason in faults.reasons]
        if not problems:
            design = Design(template.category, brand, expansion, edition.ending(layout, template.category), {})
            rendered = design.render(SAMPLE_UNSUBSCRIBE_URL if template.category.optional else None)
    classified = classified_names(content.variables, context.tables)
    if classified and template.category is Category.MARKETING:
        problems.append(
            Problem("variables", None, f"MARKETING mail cannot hold the classified {', '.join(classified)}")
        )
    for name, variable in walk(content.variables):
        if variable.table and variable.table not in context.tables:
            problems.append(Problem("variables", None, f"{name} names the table {variable.table}, which is not listed"))
    problems += [Problem("brand", None, message) for message in _brand_problems(template, brand)]
    return Review(problems, classified, variables or {}, rendered)


def _brand_problems(template: Template, brand: Brand | None) -> list[str]:
    if template.brand and brand is None:
        return [f"there is no brand {template.brand}"]
    problems = brand.problems() if brand else []
    if template.category is Category.MARKETING and not (brand and brand.postal_address):
        problems.append("MARKETING mail needs a brand with a postal_address")
    return problems


def unapproved(classified: list[str], how: str) -> Problem:
    verb = "is" if len(classified) == 1 else "are"
    return Problem(
        "approval", None, f"{', '.join(classified)} {verb} classified, so this version needs approval; {how}"
    )
