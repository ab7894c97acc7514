"""Makes the stored brands, tables and templates match a configuration file. What the file does not name is kept."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from sqlalchemy import update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.changes import Change, ConfigurationError
from postroom_core.templates.approval import Approval, FileApproval
from postroom_core.templates.brand_store import put_brand
from postroom_core.templates.classification import (
    UNCLASSIFIED,
    load_classifications,
    loosening_note,
    loosening_refused,
    not_covered,
)
from postroom_core.templates.definition import TemplateSource, Version, VersionStatus
from postroom_core.templates.language.variables import RecordTable, Tables, walk
from postroom_core.templates.rows import StoredTemplate, load_context, load_templates, load_versions
from postroom_core.templates.sections import TemplateSections, Wanted, merged_with_stored, read_sections
from postroom_core.templates.store import (
    activate_version,
    approve_version,
    list_templates,
    put_template,
    retire_version,
    save_draft,
)
from postroom_schema.tables.templates import record_table, template_version

AUTHOR = "postroom apply"


@dataclass(frozen=True, slots=True)
class _Step:
    wanted: Wanted
    active: Version | None
    draft: Version | None
    approval: Approval


async def apply_templates(
    connection: AsyncConnection, sections: TemplateSections, base_dir: Path, *, loosen: bool = False
) -> list[Change]:
    """Only with `loosen` may a table classify less than it did."""
    stored = await load_context(connection)
    entries = read_sections(sections, base_dir, stored)
    problems = [
        loosening_refused(f"table {table.name}", loosened)
        for table in sections.tables or []
        if not loosen and (loosened := not_covered(stored.tables.get(table.name, {}), table.fields))
    ]
    for name in {wanted.template.name for wanted in entries}:
        # What an earlier file left waiting was never approved, so this one may take it back.
        await _classify_by_drafts(connection, name, [])
    plan = await _plan(connection, entries, merged_with_stored(sections, stored).tables, problems)
    if problems:
        raise ConfigurationError(problems)

    changes = []
    for brand in sorted(sections.brands or [], key=lambda brand: brand.default):
        changes += await put_brand(connection, brand)
    for table in sections.tables or []:
        changes += await _put_table(connection, table, stored.tables)
    templates = await load_templates(connection)
    for name, steps in plan.items():
        changes += await _put_shared(connection, steps, templates.get(name))
        changes += await _put_versions(connection, steps)
    return changes + await _warnings(connection, sections)


async def _plan(
    connection: AsyncConnection, entries: Sequence[Wanted], tables: Tables, problems: list[str]
) -> dict[str, list[_Step]]:
    """By template. Every entry is judged by what was classified before any of them is activated."""
    columns = template_version.c
    versions = await load_versions(
        connection, (columns.status != VersionStatus.RETIRED) | columns.phi_approved_by.is_not(None)
    )
    current = {(one.template, one.content.locale, one.status): one for one in versions}
    approved = [one for one in versions if one.phi_approved_by]
    classifications = await load_classifications(connection, tables)
    plan: dict[str, list[_Step]] = {}
    for name, group in groupby(entries, lambda wanted: wanted.template.name):
        own = [one for one in approved if one.template == name]
        file = FileApproval(list(group), own, classifications.get(name, UNCLASSIFIED), tables)
        for wanted in file.entries:
            active, draft = (
                current.get((name, wanted.content.locale, one)) for one in (VersionStatus.ACTIVE, VersionStatus.DRAFT)
            )
            unchanged = active if active and not _changed_parts(wanted.content, active) else None
            if approval := file.judge(wanted, unchanged):
                plan.setdefault(name, []).append(_Step(wanted, active, draft, approval))
            else:
                problems.append(wanted.missing_approval())
    return plan


def _changed_parts(content: TemplateSource, before: Version) -> list[str]:
    old = before.content.model_dump()
    return [name for name, value in content.model_dump().items() if value != old[name]]


async def _put_table(connection: AsyncConnection, table: RecordTable, stored: Tables) -> list[Change]:
    before = stored.get(table.name)
    if before == table.fields:
        return []
    put = insert(record_table).values(name=table.name, fields=table.fields)
    await connection.execute(put.on_conflict_do_update(index_elements=["name"], set_={"fields": table.fields}))
    if before is None:
        return [Change("add", "table", table.name)]
    changed = [name for name in {**before, **table.fields} if before.get(name) != table.fields.get(name)]
    loosened = not_covered(before, table.fields)
    return [Change("change", "table", table.name, ", ".join(changed) + loosening_note(loosened))]


async def _put_shared(
    connection: AsyncConnection, steps: Sequence[_Step], before: StoredTemplate | None
) -> list[Change]:
    after = StoredTemplate(**dict(steps[0].wanted.template), default_locale=steps[0].wanted.default_locale)
    if before and any(step.approval.waits_because for step in steps):
        # The versions that stay active may not suit the new category, or not include the new default locale.
        after = after.model_copy(update={"category": before.category, "default_locale": before.default_locale})
    changed = [name for name, value in after if before is None or value != getattr(before, name)]
    if changed:
        await put_template(connection, after, after.default_locale)
    return [Change("change", "template", after.name, ", ".join(changed))] if before and changed else []


async def _put_versions(connection: AsyncConnection, steps: Sequence[_Step]) -> list[Change]:
    # All are approved before any is activated, which changes what the others would loosen.
    versions = [await _save(connection, step) for step in steps]
    changes = []
    for step, version in zip(steps, versions, strict=True):
        title = step.wanted.entry.title
        if step.draft and step.draft.created_by == AUTHOR and step.draft.number != version.number:
            # Approving it would activate text that the file no longer holds.
            await retire_version(connection, version.template, step.draft.number)
            changes.append(Change("remove", "template", title, f"the draft, version {step.draft.number}"))
        changes += (
            _waiting(step, version) if step.approval.waits_because else await _activate(connection, step, version)
        )
    await _classify_by_drafts(connection, versions[0].template, [version.number for version in versions])
    return changes


async def _classify_by_drafts(connection: AsyncConnection, name: str, numbers: Sequence[int]) -> None:
    """New text waits for its approval, but a value that it classifies must not go on leaking meanwhile."""
    columns = template_version.c
    never_active = (columns.template == name, columns.created_by == AUTHOR, columns.activated_at.is_(None))
    await connection.execute(
        update(template_version).where(*never_active).values(still_classifies=columns.number.in_(numbers))
    )


async def _save(connection: AsyncConnection, step: _Step) -> Version:
    name, content = step.wanted.template.name, step.wanted.content
    unchanged = step.active if step.active and not _changed_parts(content, step.active) else None
    version = step.approval.earlier or unchanged or await save_draft(connection, name, content, AUTHOR)
    return await approve_version(connection, name, version.number, step.approval.by) if step.approval.by else version


def _waiting(step: _Step, version: Version) -> list[Change]:
    title, active = step.wanted.entry.title, step.active
    changes = []
    if version.number not in (step.draft and step.draft.number, active and active.number):
        changes.append(Change("add", "template", title, f"version {version.number}, as a draft"))
    meanwhile = f" and version {active.number} stays active" if active and active.number != version.number else ""
    detail = f"version {version.number} waits{meanwhile}, since {step.approval.waits_because}"
    return [*changes, Change("warn", "template", title, detail)]


async def _activate(connection: AsyncConnection, step: _Step, version: Version) -> list[Change]:
    wanted, before, approval = step.wanted, step.active, step.approval
    notes = _changed_parts(wanted.content, before) if before else []
    if approval.by or approval.earlier:
        notes.append(f"approved for classified data by {version.phi_approved_by}" + approval.note)
    if version.status is not VersionStatus.ACTIVE:
        await activate_version(connection, version.template, version.number)
    elif not notes:
        return []
    detail = f"version {version.number}" + (f": {', '.join(notes)}" if notes else "")
    warnings = _breaks(before.content, wanted.content) if before else ()
    return [
        Change("change" if before else "add", "template", wanted.entry.title, detail),
        *(Change("warn", "template", wanted.entry.title, warning) for warning in warnings),
    ]


def _breaks(old: TemplateSource, new: TemplateSource) -> Iterator[str]:
    """What would refuse the commands of a producer that has not been updated."""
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
