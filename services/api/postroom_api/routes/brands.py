from typing import Annotated

from fastapi import APIRouter
from pydantic import BeforeValidator

from postroom.results import Refusal
from postroom_api.dependencies import Authenticated, needs
from postroom_api.parameters import Page
from postroom_core.admin import brands
from postroom_core.templates.layout.brand import Brand

router = APIRouter(prefix="/brands", tags=["brands"])


def _without_null_colors(body: object) -> object:
    """GET shows an unset colour as null. `Brand` refuses that, because in YAML it means a missing pair of quotes."""
    if not isinstance(body, dict):
        return body
    schemes = {name: body[name] for name in ("light", "dark") if isinstance(body.get(name), dict)}
    return body | {
        name: {key: one for key, one in colors.items() if one is not None} for name, colors in schemes.items()
    }


@router.get("", dependencies=needs(brands.list_all))
async def list_brands(request: Authenticated) -> Page[Brand]:
    return Page(items=await request.run(brands.list_all))


@router.get("/{name}", dependencies=needs(brands.get))
async def get_brand(request: Authenticated, name: str) -> Brand:
    return await request.run(brands.get, name)


@router.put("/{name}", dependencies=needs(brands.put))
async def put_brand(
    request: Authenticated, name: str, brand: Annotated[Brand, BeforeValidator(_without_null_colors)]
) -> Brand:
    """Add or replace a brand. If it is marked as the default, the previous default stops being one."""
    if brand.name != name:
        raise Refusal.because("invalid_field", "name", "must be the name in the URL; a brand cannot be renamed")
    await request.run(brands.put, brand)
    return brand
