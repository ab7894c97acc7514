"""Defines and checks the `brands`, `tables` and `templates` sections of a configuration file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from postroom_core.config.sections import ConfigModel, ConfigurationError, listed_twice
from postroom_core.templates.language.field_types import Label, storable
from postroom_core.templates.language.syntax import Problem
from postroom_core.templates.language.variables import RecordTable
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.models import (
    MAX_SOURCE_LENGTH,
    NO_LOCALE,
    Source,
    StoredTemplate,
    Template,
    TemplateContext,
    TemplateSource,
)
from postroom_core.templates.review import review

FileName = Annotated[str, Field(min_length=1, max_length=1000, pattern=r"^[^\x00]+$")]


def _check_hash(text: str) -> str:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", text):
        raise ValueError("must be the whole hash that `postroom apply` prints, from `sha256:` on")
    return text


class TemplateEntry(Template, TemplateSource):
    """One locale of a template. A translation is another entry with the same name."""

    body: Source = ""
    body_file: FileName | None = Field(None, description="A path relative to the configuration file.")
    text_file: FileName | None = None
    phi_approved_by: Label | None = None
    phi_approved_hash: Annotated[str, AfterValidator(_check_hash)] | None = Field(
        None, description="The hash of the approved content, as `postroom apply` prints it. It covers all locales."
    )

    @model_validator(mode="after")
    def _one_source_each(self) -> Self:
        if bool(self.body) == bool(self.body_file):
            raise ValueError("needs either `body` or `body_file`")
        if self.text and self.text_file:
            raise ValueError("takes `text` or `text_file`, not both")
        return self

    @property
    def title(self) -> str:
        return f"{self.name} ({self.locale})" if self.locale else self.name

    def describe(self, problem: Problem) -> str:
        file = {"body": self.body_file, "text": self.text_file}.get(problem.part)
        return f"template {self.title}: {Problem(file or problem.part, problem.line, problem.message)}"


class TemplateSections(ConfigModel):
    brands: Annotated[list[Brand], Field(max_length=1000)] | None = None
    tables: Annotated[list[RecordTable], Field(max_length=1000)] | None = None
    templates: Annotated[list[TemplateEntry], Field(max_length=5000)] | None = None


@dataclass(frozen=True, slots=True)
class CheckedEntry:
    """A valid entry, with the files that it names read into `content`."""

    entry: TemplateEntry
    template: StoredTemplate
    content: TemplateSource
    classified: list[str]


def merged_context(sections: TemplateSections, stored: TemplateContext) -> TemplateContext:
    """Returns the brands and tables as they will be once the sections are applied."""
    brands = sections.brands or []
    new_default = any(brand.default for brand in brands)
    kept = {
        name: brand.model_copy(update={"default": brand.default and not new_default})
        for name, brand in stored.brands.items()
    }
    return TemplateContext(
        kept | {brand.name: brand for brand in brands},
        {**stored.tables, **{table.name: table.fields for table in sections.tables or []}},
    )


def check_sections(sections: TemplateSections, base_dir: Path, context: TemplateContext) -> list[CheckedEntry]:
    """Checks all but approvals, in the sections' `merged_context`. Raises `ConfigurationError` with every problem."""
    brands, entries = sections.brands or [], sections.templates or []
    problems = [
        *listed_twice(f"brand {brand.name}" for brand in brands),
        *listed_twice(f"table {table.name}" for table in sections.tables or []),
        *listed_twice(f"template {entry.title}" for entry in entries),
        *(problem for brand in brands for problem in brand.problems()),
    ]
    if len(defaults := [brand.name for brand in brands if brand.default]) > 1:
        problems.append(f"only one brand can have `default: true`; found {', '.join(defaults)}")
    translations: dict[str, list[TemplateEntry]] = {}
    for entry in entries:
        translations.setdefault(entry.name, []).append(entry)
    checked = []
    for group in translations.values():
        template = _shared_settings(group, problems)
        for entry in group:
            try:
                content = _read_source(entry, base_dir)
            except ValueError as error:
                problems.append(f"template {entry.title}: {error}")
                continue
            result = review(template, content, context)
            # The review repeats the problems of the template's brand, which are already listed.
            problems += [entry.describe(problem) for problem in result.problems if problem.message not in problems]
            checked.append(CheckedEntry(entry, template, content, result.classified))
    if problems:
        raise ConfigurationError(problems)
    return checked


def _shared_settings(translations: Sequence[TemplateEntry], problems: list[str]) -> StoredTemplate:
    shared = {}
    for field in Template.model_fields:
        given = list(dict.fromkeys(getattr(entry, field) for entry in translations if field in entry.model_fields_set))
        if len(given) > 1:
            problems.append(f"template {translations[0].name}: its locales disagree about `{field}`")
        if given:
            shared[field] = given[0]
    default_locale = translations[0].locale if all(entry.locale for entry in translations) else NO_LOCALE
    return StoredTemplate(**shared, default_locale=default_locale)


def _read_source(entry: TemplateEntry, base_dir: Path) -> TemplateSource:
    fields = {name: getattr(entry, name) for name in TemplateSource.model_fields}
    for part, name in (("body", entry.body_file), ("text", entry.text_file)):
        if name:
            fields[part] = _read_file(base_dir / name, name)
    return TemplateSource(**fields)


def _read_file(path: Path, name: str) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            source = storable(file.read(MAX_SOURCE_LENGTH + 1))
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8; save it in that encoding") from None
    except ValueError as error:
        raise ValueError(f"{name} {error}; save it as UTF-8") from None
    if len(source) > MAX_SOURCE_LENGTH:
        raise ValueError(f"{name} is longer than {MAX_SOURCE_LENGTH} characters")
    return source
