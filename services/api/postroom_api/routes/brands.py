from fastapi import APIRouter

from postroom.results import Refusal
from postroom_api.dependencies import Authenticated, needs
from postroom_api.parameters import Page
from postroom_core.admin import brands
from postroom_core.templates.layout.brand import Brand

router = APIRouter(prefix="/brands", tags=["brands"])


@router.get("", dependencies=needs(brands.list_all))
async def list_brands(request: Authenticated) -> Page[Brand]:
    return Page(items=await request.run(brands.list_all))


@router.get("/{name}", dependencies=needs(brands.get))
async def get_brand(request: Authenticated, name: str) -> Brand:
    return await request.run(brands.get, name)


@router.put("/{name}", dependencies=needs(brands.put))
async def put_brand(request: Authenticated, name: str, brand: Brand) -> Brand:
    """Add or replace a brand. If it is marked as the default, the previous default stops being one."""
    if brand.name != name:
        raise Refusal.because("invalid_field", "name", "must be the name in the URL; a brand cannot be renamed")
    await request.run(brands.put, brand)
    return brand
