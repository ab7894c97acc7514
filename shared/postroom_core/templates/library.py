"""The active templates and the brands, as intake uses them."""

from collections.abc import Hashable, Iterable, Mapping

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import Email
from postroom.enums import Category
from postroom.results import Refusal
from postroom_core.config.changes import Snapshot
from postroom_core.runtime.keyring import KeyRing
from postroom_core.templates.built_in import SECURE_MESSAGE, SECURE_MESSAGE_CONTENT
from postroom_core.templates.classification import (
    NO_CLASSES,
    Classes,
    classes_of,
    classify,
    load_classifications,
    merge_classifications,
    not_covered,
)
from postroom_core.templates.compiled_version import CompiledVersion
from postroom_core.templates.definition import NO_LOCALE, Version, VersionStatus
from postroom_core.templates.design import Design
from postroom_core.templates.language.locales import LOCALE_RULE, best_locale, read_locale
from postroom_core.templates.language.values import Faults
from postroom_core.templates.language.variables import Variable, classified_names
from postroom_core.templates.layout.brand import PLAIN_BRAND, Brand
from postroom_core.templates.layout.page import Layout
from postroom_core.templates.render_worker import WorkerResults
from postroom_core.templates.rows import StoredTemplate, TemplateContext, load_context, load_templates, load_versions
from postroom_core.templates.snapshot import HASH_PURPOSE, VariableRecorder
from postroom_core.templates.untemplated import check_untemplated, expand_untemplated
from postroom_schema.tables.templates import template_version


class Library:
    """As of one configuration revision. A version is compiled when a brand first needs it."""

    def __init__(
        self,
        keyring: KeyRing,
        context: TemplateContext,
        templates: Mapping[str, StoredTemplate],
        active: Iterable[Version],
        classes: Mapping[str, Classes] = {},
    ) -> None:
        """`classes` has what each template classifies for all its versions."""
        self.brands = context.brands
        self.default_brand = context.default_brand
        self._tables = context.tables
        self._templates = templates
        self._classes = classes
        self._classified: dict[tuple[CompiledVersion, Hashable], tuple[list[Variable], bool]] = {}
        self._recorder = VariableRecorder(keyring.subkeys(HASH_PURPOSE), context.tables)
        self._layouts: dict[str | None, Layout] = {}
        self._numbered: dict[tuple[str, int], CompiledVersion] = {}
        self._active: dict[str, dict[str, CompiledVersion]] = {}
        for version in active:
            # A template that was made between the two reads belongs to the next revision.
            if version.template in templates:
                self._active.setdefault(version.template, {})[version.content.locale] = self._keep(version)
        if SECURE_MESSAGE.name not in templates:
            built_in = CompiledVersion(SECURE_MESSAGE, None, SECURE_MESSAGE_CONTENT, False, {})
            self._active[SECURE_MESSAGE.name] = {NO_LOCALE: built_in}

    def _keep(self, version: Version) -> CompiledVersion:
        approved = version.phi_approved_by is not None
        edition = CompiledVersion(
            self._templates[version.template], version.number, version.content, approved, self._tables
        )
        self._numbered[version.template, version.number] = edition
        return edition

    async def choose(
        self, connection: AsyncConnection, command: Email, renderings: WorkerResults, classes: Classes = NO_CLASSES
    ) -> Design:
        """`classes` has the values that a notification's topic classifies. Raises `Refusal` or `CostlyError`.

        Only the first use of a pinned, earlier version makes a query.
        """
        name, number = command.template, command.template_version
        if name in self._active and number is not None and (name, number) not in self._numbered:
            columns = template_version.c
            once_active = (columns.template == name, columns.number == number, columns.activated_at.is_not(None))
            for version in await load_versions(connection, *once_active):
                self._keep(version)
        return self.design(command, renderings, classes)

    def design(self, command: Email, renderings: WorkerResults, classes: Classes = NO_CLASSES) -> Design:
        """`choose`, among the versions that are in memory."""
        faults = Faults()
        locale = NO_LOCALE
        if command.locale is not None:
            try:
                locale = read_locale(command.locale)
            except ValueError:
                faults.add("invalid_locale", "locale", LOCALE_RULE)
        if command.template is None:
            design = self._untemplated(command, locale, faults, renderings, bool(classes))
        else:
            design = self._templated(command, command.template, locale, faults, renderings, classes)
        if design is None or faults.reasons:
            raise Refusal(faults.reasons)
        return design

    def _untemplated(
        self, command: Email, locale: str, faults: Faults, renderings: WorkerResults, classified: bool
    ) -> Design | None:
        brand = self._brand(command.brand, faults)
        category = _category(command, Category.TRANSACTIONAL, classified, faults)
        check_untemplated(command, faults)
        if faults.reasons:
            return None
        expansion, ending = expand_untemplated(command, self._layout(brand), locale, faults, renderings)
        return Design(category, brand, expansion, ending, {}, classified, locale=locale or None)

    def _templated(
        self, command: Email, name: str, locale: str, faults: Faults, renderings: WorkerResults, classes: Classes
    ) -> Design | None:
        if not (command.subject is command.markdown is command.html is command.text is None):
            for field in ("subject", "markdown", "html", "text"):
                if getattr(command, field) is not None:
                    faults.add("conflicting_fields", field, "cannot be given with a template, which has its own")
        edition = self._edition(name, command.template_version, locale, faults)
        brand = self._brand(command.brand or (edition.template.brand if edition else None), faults)
        if edition is None:
            return None
        variables, classified = self._classify(edition, classes)
        category = _category(command, edition.template.category, classified, faults)
        if edition.classified and not edition.approved:
            faults.add("phi_not_approved", "template", "has classified variables, and this version is not approved")
        layout = self._layout(brand)
        expansion = edition.expand(command.variables, locale, layout, faults, renderings)
        if faults.reasons:
            return None
        return Design(
            category,
            brand,
            expansion,
            edition.ending(layout, category),
            self._recorder.take(variables, command.variables),
            classified,
            name,
            edition.number,
            edition.locale_for(locale) or None,
        )

    def _classify(self, edition: CompiledVersion, classes: Classes) -> tuple[list[Variable], bool]:
        """Its variables with what other versions and the topic classify, and whether any is classified then."""
        variables, name = edition.content.variables, edition.template.name
        if not classes and name not in self._classes:
            return variables, edition.classified
        if (key := (edition, tuple(classes.items()))) not in self._classified:
            inherited = not_covered(
                merge_classifications(self._classes.get(name, {}), classes), classes_of(variables, self._tables)
            )
            variables = classify(variables, inherited)
            self._classified[key] = variables, bool(classified_names(variables, self._tables))
        return self._classified[key]

    def _edition(self, name: str, number: int | None, locale: str, faults: Faults) -> CompiledVersion | None:
        by_locale = self._active.get(name)
        if by_locale is None:
            problem = "has no active version" if name in self._templates else "there is no template of that name"
            faults.add("unknown_template", "template", problem)
            return None
        if number is not None:
            if (name, number) not in self._numbered:
                faults.add("unknown_template_version", "template_version", "is no version that has ever been active")
            return self._numbered.get((name, number))
        default = self._templates[name].default_locale if name in self._templates else NO_LOCALE
        if (best := best_locale(locale, by_locale, default)) not in by_locale:
            faults.add(
                "unknown_template_version", "locale", "the template has no active version for it, and no default"
            )
        return by_locale.get(best)

    def _brand(self, name: str | None, faults: Faults) -> Brand | None:
        if name is None:
            return self.default_brand
        if name not in self.brands:
            faults.add("unknown_brand", "brand", "there is no brand of that name")
        return self.brands.get(name)

    def _layout(self, brand: Brand | None) -> Layout:
        name = brand.name if brand else None
        if name not in self._layouts:
            self._layouts[name] = Layout(brand or PLAIN_BRAND)
        return self._layouts[name]


def _category(command: Email, own: Category, classified: bool, faults: Faults) -> Category:
    """A command may relabel a TRANSACTIONAL template. Any other would lose an opt-out or a secret subject."""
    category = command.category or own
    if classified and category is Category.MARKETING:
        faults.add("category_conflict", "category", "mail with classified variables is never MARKETING")
    elif own is not category and own is not Category.TRANSACTIONAL:
        faults.add("category_conflict", "category", f"the template is {own}; leave the category out")
    return category


class Libraries(Snapshot[Library]):
    def __init__(self, keyring: KeyRing) -> None:
        async def load(connection: AsyncConnection) -> Library:
            context = await load_context(connection)
            templates = await load_templates(connection)
            active = await load_versions(connection, template_version.c.status == VersionStatus.ACTIVE)
            classifications = await load_classifications(connection, context.tables)
            classes = {name: one.classes for name, one in classifications.items()}
            return Library(keyring, context, templates, active, classes)

        super().__init__(load)
