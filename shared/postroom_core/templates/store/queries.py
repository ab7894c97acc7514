"""Reads templates, brands and tables. It is separate from the writes so that readers need not import the compiler."""

from dataclasses import replace
from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, func, or_, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.templates.classification import Classes, TemplateClassification, classes_of
from postroom_core.templates.language.variables import Classification, Tables, Variable
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.models import StoredTemplate, TemplateContext, TemplateSource, Version, VersionStatus
from postroom_core.tenants.directory import read_tenants
from postroom_core.tenants.scope import Tenants
from postroom_schema.tables.templates import brand, record_table, template, template_version

VARIABLE_LIST = TypeAdapter(list[Variable])
# Variables are stored without their defaults, so most versions have neither key and need not be read.
_MAY_CLASSIFY = text("(variables @? '$.**.classification' OR variables @? '$.**.table')")


async def load_context(connection: AsyncConnection) -> TemplateContext:
    brands = {
        row.name: Brand.model_validate(row.settings | {"name": row.name, "default": row.is_default})
        for row in await connection.execute(select(brand).order_by(brand.c.name))
    }
    return TemplateContext(brands, await load_tables(connection))


async def load_context_of(connection: AsyncConnection, tenants: Tenants) -> TemplateContext:
    """Of the brands, it holds only the default one and those of these tenants."""
    context = await load_context(connection)
    if tenants is None:
        return context
    own = {tenant.brand for tenant in (await read_tenants(connection, tenants)).values()}
    return replace(context, brands={name: one for name, one in context.brands.items() if one.default or name in own})


async def get_brand(connection: AsyncConnection, name: str, tenants: Tenants) -> Brand:
    brands = (await load_context_of(connection, tenants)).brands
    if name not in brands:
        raise NotFoundError(f"there is no brand of that name; there are: {', '.join(brands) or 'none'}")
    return brands[name]


async def load_tables(connection: AsyncConnection) -> Tables:
    return {
        row.name: {name: Classification(value) for name, value in row.fields.items()}
        for row in await connection.execute(select(record_table))
    }


async def load_templates(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> dict[str, StoredTemplate]:
    columns = [template.c[name] for name in StoredTemplate.model_fields]
    rows = await connection.execute(select(*columns).where(*conditions).order_by(template.c.name))
    return {row.name: StoredTemplate.model_validate(row._asdict()) for row in rows}


async def load_versions(connection: AsyncConnection, *conditions: ColumnElement[bool]) -> list[Version]:
    """Returns the newest version first."""
    query = select(template_version).where(*conditions).order_by(template_version.c.number.desc())
    rows = (await connection.execute(query)).mappings()
    fields = TemplateSource.model_fields
    return [Version.model_validate({**row, "content": {name: row[name] for name in fields}}) for row in rows]


async def load_classifications(
    connection: AsyncConnection, tables: Tables, *conditions: ColumnElement[bool]
) -> dict[str, TemplateClassification]:
    """Returns each template's classification by its name. Templates that classify nothing are left out."""
    version = template_version.c
    query = select(version.template, func.coalesce(version.activated_at, version.created_at), version.variables).where(
        or_(version.status == VersionStatus.ACTIVE, version.still_classifies), _MAY_CLASSIFY, *conditions
    )
    found: dict[str, list[tuple[datetime, Classes]]] = {}
    for name, since, variables in await connection.execute(query):
        if classes := classes_of(VARIABLE_LIST.validate_python(variables), tables):
            found.setdefault(name, []).append((since, classes))
    return {name: TemplateClassification(versions) for name, versions in found.items()}
