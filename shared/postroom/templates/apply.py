"""Makes the stored brands, tables and templates match a configuration file. What the file does not name is kept."""

from collections.abc import Iterator
from pathlib import Path

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.configuration import Change, ConfigurationError
from postroom.templates.brand_store import put_brand
from postroom.templates.definition import Content, Status, Version
from postroom.templates.rows import StoredTemplate, load_context, load_templates, load_versions
from postroom.templates.sections import TemplateSections, Wanted, read_sections
from postroom.templates.store import activate_version, approve_version, list_templates, put_template, save_draft
from postroom.templates.variables import RecordTable, Tables, walk
from postroom_schema.tables.templates import record_table, template_version

AUTHOR = "postroom apply"


async def apply_templates(connection: AsyncConnection, sections: TemplateSections, base_dir: Path) -> list[Change]:
    stored = await load_context(connection)
    entries = read_sections(sections, base_dir, stored)
    versions = await load_versions(connection, template_version.c.status == Status.ACTIVE)
    active = {(version.template, version.content.locale): version for version in versions}
    plan = [(wanted, active.get((wanted.template.name, wanted.content.locale))) for wanted in entries]
    if problems := [wanted.missing_approval() for wanted, before in plan if _lacks_approval(wanted, before)]:
        raise ConfigurationError(problems)

    changes = []
    for brand in sorted(sections.brands or [], key=lambda brand: brand.default):
        changes += await put_brand(connection, brand)
    for table in sections.tables or []:
        changes += await _put_table(connection, table, stored.tables)
    templates = await load_templates(connection)
    for name, wanted in {wanted.template.name: wanted for wanted in entries}.items():
        changes += await _put_shared(connection, wanted, templates.get(name))
    for wanted, before in plan:
        changes += await _put_version(connection, wanted, before)
    return changes + await _warnings(connection, sections)


def _changed_parts(content: Content, before: Version) -> list[str]:
    old = before.content.model_dump()
    return [name for name, value in content.model_dump().items() if value != old[name]]


def _lacks_approval(wanted: Wanted, before: Version | None) -> bool:
    if not wanted.review.classified or wanted.entry.phi_approved_by:
        return False
    return before is None or before.phi_approved_by is None or bool(_changed_parts(wanted.content, before))


async def _put_table(connection: AsyncConnection, table: RecordTable, stored: Tables) -> list[Change]:
    before = stored.get(table.name)
    if before == table.fields:
        return []
    put = insert(record_table).values(name=table.name, fields=table.fields)
    await connection.execute(put.on_conflict_do_update(index_elements=["name"], set_={"fields": table.fields}))
    if before is None:
        return [Change("add", "table", table.name)]
    changed = [name for name in {**before, **table.fields} if before.get(name) != table.fields.get(name)]
    changes = [Change("change", "table", table.name, ", ".join(changed))]
    if dropped := [name for name in before if name not in table.fields]:
        changes.append(Change("warn", "table", table.name, f"no longer classifies {', '.join(dropped)}"))
    return changes


async def _put_shared(connection: AsyncConnection, wanted: Wanted, before: StoredTemplate | None) -> list[Change]:
    after = StoredTemplate(**dict(wanted.template), default_locale=wanted.default_locale)
    changed = [name for name, value in after if before is None or value != getattr(before, name)]
    if changed:
        await put_template(connection, wanted.template, wanted.default_locale)
    return [Change("change", "template", after.name, ", ".join(changed))] if before and changed else []


async def _put_version(connection: AsyncConnection, wanted: Wanted, before: Version | None) -> list[Change]:
    name, title, approver = wanted.template.name, wanted.entry.title, wanted.entry.phi_approved_by
    notes = _changed_parts(wanted.content, before) if before else []
    version = before if before and not notes else await save_draft(connection, name, wanted.content, AUTHOR)
    if wanted.review.classified and approver and version.phi_approved_by is None:
        await approve_version(connection, name, version.number, approver)
        notes.append(f"approved for classified data by {approver}")
    if version is not before:
        await activate_version(connection, name, version.number)
    elif not notes:
        return []
    detail = f"version {version.number}" + (f": {', '.join(notes)}" if notes else "")
    changes = [Change("change" if before else "add", "template", title, detail)]
    if before:
        warnings = list(_breaks(before.content, wanted.content))
        if version is not before and wanted.review.classified and approver == before.phi_approved_by:
            warnings.append(f"`phi_approved_by` is as it was for version {before.number}, and now covers the change")
        changes += [Change("warn", "template", title, warning) for warning in warnings]
    return changes


def _breaks(old: Content, new: Content) -> Iterator[str]:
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
            if version.status is Status.ACTIVE and version.classified and not version.phi_approved_by:
                detail = f"version {version.number} has classified fields, and is refused until it is approved"
                warnings.append(Change("warn", "template", template.name, detail))
    return warnings
