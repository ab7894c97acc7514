"""Reads templates, brands and table classifications from their rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.templates.definition import Template, TemplateSource, Version
from postroom_core.templates.language.variables import Classification, Tables
from postroom_core.templates.layout.brand import Brand
from postroom_schema.tables.templates import brand, record_table, template, template_version


@dataclass(frozen=True, slots=True)
class TemplateContext:
    """What a template is compiled and judged against."""

    brands: Mapping[str, Brand]
    tables: Tables

    @property
    def default_brand(self) -> Brand | None:
        return next((brand for brand in self.brands.values() if brand.default), None)


async def load_context(connection: AsyncConnection) -> TemplateContext:
    brands = {
        row.name: Brand.model_validate(row.settings | {"name": row.name, "default": row.is_default})
        for row in await connection.execute(select(brand).order_by(brand.c.name))
    }
    return TemplateContext(brands, await load_tables(connection))


async def load_tables(connection: AsyncConnection) -> Tables:
    return {
        row.name: {name: Classification(value) for name, value in row.fields.items()}
        for row in await connection.execute(select(record_table))
    }


class StoredTemplate(Template):
    default_locale: str
    """Whose version is used when a command's locale has none."""


async def load_templates(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> dict[str, StoredTemplate]:
    columns = [template.c[name] for name in StoredTemplate.model_fields]
    rows = await connection.execute(select(*columns).where(*conditions).order_by(template.c.name))
    return {row.name: StoredTemplate.model_validate(row._asdict()) for row in rows}


async def load_versions(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> list[Version]:
    """The newest first."""
    query = select(template_version).where(*conditions).order_by(template_version.c.number.desc())
    return [_version(row._asdict()) for row in await connection.execute(query)]


def _version(row: dict[str, Any]) -> Version:
    return Version.model_validate(row | {"content": {name: row[name] for name in TemplateSource.model_fields}})
