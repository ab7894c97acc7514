"""Stores the brands, tables and templates of a configuration file. Those that the file omits are kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from sqlalchemy import func, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.sections import Change, ConfigurationError, Keep, Section, changed_fields, settings_json
from postroom_core.templates.classification import UNCLASSIFIED, loosening_note, loosening_refused, not_covered
from postroom_core.templates.language.variables import RecordTable, Tables, walk
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.models import StoredTemplate, TemplateSource, Version, VersionStatus
from postroom_core.templates.review import missing_approval
from postroom_core.templates.store.approval import Approval, ApprovalCheck
from postroom_core.templates.store.file_entries import CheckedEntry, TemplateSections, check_sections, merged_context
from postroom_core.templates.store.queries import load_classifications, load_context, load_templates, load_versions
from postroom_core.templates.store.versions import (
    TEMPLATES,
    activate_version,
    approve_version,
    list_templates,
    retire_version,
    save_draft,
)
from postroom_schema.tables.templates import brand as brand_table
from postroom_schema.tables.templates import record_table, template_version

APPLY_AUTHOR = "postroom apply"


def _describe_table_change(before: RecordTable, after: RecordTable) -> str:
    changed = [name for name in before.fields | after.fields if before.fields.get(name) != after.fields.get(name)]
    return ", ".join(changed) + loosening_note(not_covered(before.fields, after.fields))


_BRANDS = Section[Brand](
    "brand",
    brand_table,
    row=lambda one: {"name": one.name, "is_default": one.default, "settings": settings_json(one, "name", "default")},
    if_absent=Keep(),
)
_TABLES = Section[RecordTable](
    "table", record_table, row=RecordTable.model_dump, if_absent=Keep(), describe_change=_describe_table_change
)


@dataclass(frozen=True, slots=True)
class _PlannedVersion:
    """An entry of the file, with the stored versions of the same locale and the decision on its approval."""

    checked: CheckedEntry
    active: Version | None
    unchanged: Version | None
    """The active version, if it has the entry's content."""
    draft: Version | None
    approval: Approval


async def apply_templates(
    connection: AsyncConnection, sections: TemplateSections, base_dir: Path, *, loosen: bool = False
) -> list[Change]:
    """A table may classify less than it did only if `loosen` is set."""
    stored = await load_context(connection)
    context = merged_context(sections, stored)
    entries = check_sections(sections, base_dir, context)
    problems = [
        loosening_refused(f"table {table.name}", loosened)
        for table in sections.tables or []
        if not loosen and (loosened := not_covered(stored.tables.get(table.name, {}), table.fields))
    ]
    for name in {checked.template.name for checked in entries}:
        # A draft from an earlier file was never approved, so this file may withdraw its classifications.
        await _set_classifying_drafts(connection, name, [])
    by_template = await _plan(connection, entries, context.tables, problems)
    if problems:
        raise ConfigurationError(problems)

    changes = []
    # The default brand goes last, so that the previous default is updated first if the file lists it.
    for brand in sorted(sections.brands or [], key=lambda brand: brand.default):
        changes += await put_brand(connection, brand)
    stored_tables = [RecordTable(name=name, fields=dict(fields)) for name, fields in stored.tables.items()]
    changes += await _TABLES.apply(connection, stored_tables, sections.tables or [])
    templates = await load_templates(connection)
    for name, plans in by_template.items():
        changes += await _apply_settings(connection, plans, templates.get(name))
        changes += await _apply_versions(connection, plans)
    return changes + await _warnings(connection, sections)


async def put_brand(connection: AsyncConnection, brand: Brand) -> list[Change]:
    """Adds or replaces the brand. If it becomes the default, the previous default stops being one."""
    if problems := brand.problems():
        raise ConfigurationError(problems)
    context = await load_context(connection)
    before, default = context.brands.get(brand.name), context.default_brand
    notes = []
    if before and before.postal_address and not brand.postal_address:
        notes.append(Change("warn", "brand", brand.name, "has no postal_address now, so it refuses MARKETING mail"))
    if brand.default and default and default.name != brand.name:
        clear_default = update(brand_table).values(is_default=False, updated_at=func.now())
        await connection.execute(clear_default.where(brand_table.c.is_default))
        notes.append(Change("change", "brand", default.name, "is no longer the default"))
    return await _BRANDS.apply(connection, context.brands.values(), [brand]) + notes


async def _plan(
    connection: AsyncConnection, entries: Sequence[CheckedEntry], tables: Tables, problems: list[str]
) -> dict[str, list[_PlannedVersion]]:
    """Decides every approval before any version is activated, so that all are compared with the same classes."""
    columns = template_version.c
    current_or_approved = (columns.status != VersionStatus.RETIRED) | columns.phi_approved_by.is_not(None)
    versions = await load_versions(connection, current_or_approved)
    current = {(one.template, one.content.locale, one.status): one for one in versions}
    all_approved = [version for version in versions if version.phi_approved_by]
    classifications = await load_classifications(connection, tables)
    by_template: dict[str, list[_PlannedVersion]] = {}
    for name, group in groupby(entries, lambda checked: checked.template.name):
        approved = [one for one in all_approved if one.template == name]
        check = ApprovalCheck(list(group), approved, classifications.get(name, UNCLASSIFIED), tables)
        for checked in check.entries:
            active = current.get((name, checked.content.locale, VersionStatus.ACTIVE))
            draft = current.get((name, checked.content.locale, VersionStatus.DRAFT))
            unchanged = active if active and active.content == checked.content else None
            if approval := check.decide(checked, unchanged):
                by_template.setdefault(name, []).append(_PlannedVersion(checked, active, unchanged, draft, approval))
            else:
                problem = missing_approval(checked.classified, "name who gave it in `phi_approved_by`")
                problems.append(checked.entry.describe(problem))
    return by_template


async def _apply_settings(
    connection: AsyncConnection, plans: Sequence[_PlannedVersion], before: StoredTemplate | None
) -> list[Change]:
    after = plans[0].checked.template
    if before and any(planned.approval.waits_because for planned in plans):
        # The versions that stay active may not suit the new category, or may lack the new default locale.
        after = after.model_copy(update={"category": before.category, "default_locale": before.default_locale})
    changes = await TEMPLATES.apply(connection, [before] if before else [], [after])
    # A new template is reported with its first version.
    return changes if before else []


async def _apply_versions(connection: AsyncConnection, plans: Sequence[_PlannedVersion]) -> list[Change]:
    # All versions are approved first, because activating one changes what the others would loosen.
    versions = [await _save_and_approve(connection, planned) for planned in plans]
    changes = []
    for planned, version in zip(plans, versions, strict=True):
        title = planned.checked.entry.title
        if planned.draft and planned.draft.created_by == APPLY_AUTHOR and planned.draft.number != version.number:
            # Approving the older draft would activate text that the file no longer holds.
            await retire_version(connection, version.template, planned.draft.number)
            changes.append(Change("remove", "template", title, f"the draft, version {planned.draft.number}"))
        if planned.approval.waits_because:
            changes += _describe_draft(planned, version)
        else:
            changes += await _activate(connection, planned, version)
    await _set_classifying_drafts(connection, versions[0].template, [version.number for version in versions])
    return changes


async def _set_classifying_drafts(connection: AsyncConnection, name: str, numbers: Sequence[int]) -> None:
    """Makes the classes of these drafts, and of no earlier file's, apply now. That protects values until approval."""
    columns = template_version.c
    never_active = (columns.template == name, columns.created_by == APPLY_AUTHOR, columns.activated_at.is_(None))
    statement = update(template_version).where(*never_active).values(still_classifies=columns.number.in_(numbers))
    await connection.execute(statement)


async def _save_and_approve(connection: AsyncConnection, planned: _PlannedVersion) -> Version:
    name, content, approval = planned.checked.template.name, planned.checked.content, planned.approval
    version = approval.earlier or planned.unchanged or await save_draft(connection, name, content, APPLY_AUTHOR)
    return await approve_version(connection, name, version.number, approval.by) if approval.by else version


def _describe_draft(planned: _PlannedVersion, version: Version) -> list[Change]:
    title, active = planned.checked.entry.title, planned.active
    changes = []
    if version.number not in (planned.draft and planned.draft.number, active and active.number):
        changes.append(Change("add", "template", title, f"version {version.number}, as a draft"))
    meanwhile = f" and version {active.number} stays active" if active and active.number != version.number else ""
    detail = f"version {version.number} waits{meanwhile}, since {planned.approval.waits_because}"
    return [*changes, Change("warn", "template", title, detail)]


async def _activate(connection: AsyncConnection, planned: _PlannedVersion, version: Version) -> list[Change]:
    checked, before, approval = planned.checked, planned.active, planned.approval
    changed = changed_fields(before.content, checked.content) if before else ""
    notes = [changed] if changed else []
    if approval.by or approval.earlier:
        notes.append(f"approved for classified data by {version.phi_approved_by}" + approval.note)
    if version.status is not VersionStatus.ACTIVE:
        await activate_version(connection, version.template, version.number)
    elif not notes:
        return []
    detail = f"version {version.number}" + (f": {', '.join(notes)}" if notes else "")
    warnings = _breaking_changes(before.content, checked.content) if before else ()
    return [
        Change("change" if before else "add", "template", checked.entry.title, detail),
        *(Change("warn", "template", checked.entry.title, warning) for warning in warnings),
    ]


def _breaking_changes(old: TemplateSource, new: TemplateSource) -> Iterator[str]:
    """Yields the changes that would get a producer's commands refused until the producer is updated."""
    before = dict(walk(old.variables))
    for name, variable in walk(new.variables):
        parent = name.rpartition(".")[0]
        if name in before and before[name].type is not variable.type:
            yield f"the variable {name} is now a {variable.type}; a {before[name].type} will be refused"
        elif variable.required and not (name in before and before[name].required) and (not parent or parent in before):
            yield f"the variable {name} is now required; commands without it will be refused"


async def _warnings(connection: AsyncConnection, sections: TemplateSections) -> list[Change]:
    warnings = []
    if sections.brands and (await load_context(connection)).default_brand is None:
        detail = "no brand has `default: true`, so mail that names none gets the plain layout"
        warnings.append(Change("warn", "brand", sections.brands[0].name, detail))
    for template in await list_templates(connection) if sections.tables else []:
        for version in template.versions:
            if version.status is VersionStatus.ACTIVE and version.classified and not version.phi_approved_by:
                detail = f"version {version.number} has classified fields, and is refused until it is approved"
                warnings.append(Change("warn", "template", template.name, detail))
    return warnings
