"""Reads and stores brands. `put_brand` needs a connection from `changing_configuration`."""

from sqlalchemy import func, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.config.sections import Change, ConfigurationError, Keep, Section, settings_json
from postroom_core.templates.layout.brand import Brand
from postroom_core.templates.store.queries import load_context
from postroom_schema.tables.templates import brand as brand_table

_BRANDS = Section[Brand](
    "brand",
    brand_table,
    row=lambda one: {"name": one.name, "is_default": one.default, "settings": settings_json(one, "name", "default")},
    if_absent=Keep(),
)


async def list_brands(connection: AsyncConnection) -> list[Brand]:
    return list((await load_context(connection)).brands.values())


async def get_brand(connection: AsyncConnection, name: str) -> Brand:
    brands = (await load_context(connection)).brands
    if name not in brands:
        raise NotFoundError(f"there is no brand of that name; there are: {', '.join(brands) or 'none'}")
    return brands[name]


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
