"""Writes stored templates back as a configuration file, with the brands, tables and partials that they need."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError, NotFoundError
from postroom_core.config.ownership import load_listings
from postroom_core.config.sections import settings_json
from postroom_core.config.yaml_text import dump_yaml
from postroom_core.templates.classification import classified_names
from postroom_core.templates.language.variables import RecordTable, Tables, walk
from postroom_core.templates.models import Partial, TemplateKind, Version, entry_title
from postroom_core.templates.store.approval import content_hash
from postroom_core.templates.store.drift import CurrentTemplate, load_current_templates
from postroom_core.templates.store.partials import Partials, included_files, load_partials, with_snapshot
from postroom_core.templates.store.queries import load_context_of
from postroom_core.tenants.directory import read_tenants
from postroom_core.tenants.scope import Tenants

EXPORT_FILE = "templates.yaml"
# A body with fewer lines than this is easier to read where it is used.
_MIN_LINES_OF_A_FILE = 4
_EXTENSIONS = {TemplateKind.MARKDOWN: "md", TemplateKind.MJML: "mjml", TemplateKind.HTML: "html"}


@dataclass(slots=True)
class Export:
    configuration: str = ""
    """The YAML file."""
    files: dict[str, str] = field(default_factory=dict)
    """The files that it names, by their path from its folder."""
    warnings: list[str] = field(default_factory=list)


async def export_templates(
    connection: AsyncConnection,
    tenants: Tenants,
    names: Collection[str] = (),
    *,
    file_id: str | None = None,
    inline: bool = False,
) -> Export:
    """Exports the named templates, or what the file with `file_id` lists, or else all. `inline` writes no `files`.

    Of the brands, it names only the default one and those of `tenants`.
    """
    context, partials = await load_context_of(connection, tenants), await load_partials(connection)
    stored = await load_current_templates(connection)
    templates = {
        name: replace(one, stored=context.without_other_brand(one.stored)) for name, one in stored.items() if one.active
    }
    chosen: dict[str, set[str]] = {"brands": set(context.brands), "tables": set(context.tables)}
    chosen |= {"partials": set(partials), "templates": set(templates)}
    of_file = []
    if names and file_id:
        raise ConflictError("export either named templates or those of one file")
    if file_id:
        if not (listings := [one for one in await load_listings(connection) if one.file == file_id]):
            raise NotFoundError("no file with that id has been applied")
        chosen = {key: all_ & {one.name for one in listings if one.section == key} for key, all_ in chosen.items()}
        # Only a file's own tenants are exported, so that copying templates elsewhere does not copy the customers.
        listed = {one.name for one in listings if one.section == "tenants"}
        of_file = [settings_json(one) for _, one in sorted((await read_tenants(connection, listed)).items())]
    elif names:
        if unknown := next((name for name in names if name not in templates), None):
            raise NotFoundError(f"no template called {unknown[:100]} has an active version")
        named = [templates[name] for name in names]
        contents = [version.content for one in named for version in one.active.values()]
        default_brand = context.default_brand.name if context.default_brand else None
        chosen["brands"] &= {one.stored.brand or default_brand for one in named}
        chosen["tables"] &= {variable.table for one in contents for _, variable in walk(one.variables)}
        chosen["partials"] &= {
            name for one in contents for name in with_snapshot(one, included_files(one), partials).partials
        }
        chosen["templates"] = set(names)
        if len(chosen["templates"]) < len(templates):
            # With an id of its own, it is never taken for a file from which the other templates were removed.
            file_id = f"export-{'-'.join(sorted(chosen['templates']))}"[:100]

    writer = _Writer(context.tables, partials, inline)
    sections = {
        "id": file_id,
        "brands": [settings_json(context.brands[name]) for name in sorted(chosen["brands"])],
        "tables": [
            settings_json(RecordTable(name=name, fields=dict(context.tables[name])))
            for name in sorted(chosen["tables"])
        ],
        "partials": [writer.partial(one) for name in sorted(chosen["partials"]) for one in partials[name]],
        "templates": [entry for name in sorted(chosen["templates"]) for entry in writer.template(templates[name])],
        "tenants": of_file,
    }
    written = [dump_yaml({name: entries}) for name, entries in sections.items() if entries]
    writer.export.configuration = "\n".join(written) or "templates:\n"
    return writer.export


@dataclass(slots=True)
class _Writer:
    tables: Tables
    partials: Partials
    inline: bool
    export: Export = field(default_factory=Export)

    def partial(self, partial: Partial) -> dict[str, Any]:
        kind = "mjml" if "<mj" in partial.body else "html" if partial.body.lstrip().startswith("<") else "md"
        path = f"partials/{_stem(partial.name, partial.locale)}.{kind}"
        return self._with_file(settings_json(partial, "files"), "body", path, partial.files)

    def template(self, template: CurrentTemplate) -> list[dict[str, Any]]:
        # A file's first translation is the default one.
        locales = sorted(template.active, key=lambda locale: (locale != template.stored.default_locale, locale))
        versions = [template.active[locale] for locale in locales]
        entries = [self._version(version, template.waiting.get(version.content.locale)) for version in versions]
        entries[0] = settings_json(template.stored.settings) | self._approval(versions) | entries[0]
        return entries

    def _approval(self, versions: Sequence[Version]) -> dict[str, str]:
        """One hash approves every translation, so it is written only if none of them lacks an approval."""
        approvers = [one.phi_approved_by for one in versions if classified_names(one.content.variables, self.tables)]
        if not approvers or not all(approvers):
            return {}
        approved_hash = content_hash([one.content for one in versions], self.tables)
        return {"phi_approved_by": str(approvers[0]), "phi_approved_hash": approved_hash}

    def _version(self, version: Version, waiting: Version | None) -> dict[str, Any]:
        content, files = version.content, included_files(version.content)
        title = f"template {entry_title(version.template, content.locale)}"
        if waiting:
            self.export.warnings.append(f"{title}: version {waiting.number} waits for approval, and is not exported")
        elif with_snapshot(content, files, self.partials) != content:
            self.export.warnings.append(f"{title}: is active with earlier partials, and would get the present ones")
        path = f"templates/{_stem(version.template, content.locale)}"
        entry = {"name": version.template} | settings_json(content, "partials")
        entry = self._with_file(entry, "body", f"{path}.{_EXTENSIONS[content.kind]}", files)
        return self._with_file(entry, "text", f"{path}.txt", {})

    def _with_file(self, entry: dict[str, Any], part: str, path: str, files: Mapping[str, str]) -> dict[str, Any]:
        """Moves the part to a file where that is sensible."""
        source = entry.get(part, "")
        if files and self.inline:
            raise ConflictError(f"{entry['name']} includes other files, so it can only be exported to a folder")
        # Reading a file drops a byte order mark at its start.
        if not files and (self.inline or source.count("\n") + 1 < _MIN_LINES_OF_A_FILE or source[0] == "\ufeff"):
            return entry
        if "<mj-include" in source:
            # In a folder of its own, deep enough for every `../`, its paths cannot lead to another entry's files.
            depth = max((key.split("/").count("..") for key in files), default=0)
            path = f"{posixpath.splitext(path)[0]}/{'src/' * depth}{posixpath.basename(path)}"
        self.export.files[path] = source
        for key, included in files.items():
            self.export.files[posixpath.normpath(posixpath.join(posixpath.dirname(path), key))] = included
        return dict((f"{part}_file", path) if key == part else (key, value) for key, value in entry.items())


def _stem(name: str, locale: str) -> str:
    return f"{name}.{locale}" if locale else name
