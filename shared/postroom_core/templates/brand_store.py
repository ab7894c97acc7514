"""Brands as rows. Changes take a connection from `changing_configuration`."""

from sqlalchemy import func, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.config.changes import Change, ConfigurationError, difference
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.rows import load_context
from postroom_schema.tables.templates import brand as brand_table


async def list_brands(connection: AsyncConnection) -> list[Brand]:
    return list((await load_context(connection)).brands.values())


async def get_brand(connection: AsyncConnection, name: str) -> Brand:
    brands = (await load_context(connection)).brands
    if name not in brands:
        raise NotFoundError(f"there is no brand of that name; there are: {', '.join(brands) or 'none'}")
    return brands[name]


async def put_brand(connection: AsyncConnection, brand: Brand) -> list[Change]:
    """Adds or replaces it. A new default takes over from the old one."""
    if problems := brand.problems():
        raise ConfigurationError(problems)
    context = await load_context(connection)
    before, default = context.brands.get(brand.name), context.default_brand
    change = difference("brand", brand.name, before, brand)
    if change is None:
        return []
    changes = [change]
    if before and before.postal_address and not brand.postal_address:
        changes.append(Change("warn", "brand", brand.name, "has no postal_address now, so it refuses MARKETING mail"))
    if brand.default and default and default.name != brand.name:
        step_down = update(brand_table).values(is_default=False, updated_at=func.now())
        await connection.execute(step_down.where(brand_table.c.is_default))
        changes.append(Change("change", "brand", default.name, "is no longer the default"))
    settings = brand.model_dump(mode="json", exclude={"name", "default"}, exclude_defaults=True)
    row = {"is_default": brand.default, "settings": settings}
    await connection.execute(
        insert(brand_table)
        .values(name=brand.name, **row)
        .on_conflict_do_update(index_elements=["name"], set_=row | {"updated_at": func.now()})
    )
    return changes
