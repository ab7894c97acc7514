"""Routes for brands."""

from fastapi import APIRouter

from postroom.results import Refusal
from postroom_api.dependencies import CurrentCaller, CurrentRuntime, needs
from postroom_api.parameters import Page
from postroom_core.admin import brands
from postroom_core.templates.layout.brand import Brand

router = APIRouter(prefix="/brands", tags=["brands"])


@router.get("", dependencies=needs(brands.list_all))
async def list_brands(runtime: CurrentRuntime, caller: CurrentCaller) -> Page[Brand]:
    return Page(items=await brands.list_all(runtime, caller))


@router.get("/{name}", dependencies=needs(brands.get))
async def get_brand(runtime: CurrentRuntime, caller: CurrentCaller, name: str) -> Brand:
    return await brands.get(runtime, caller, name)


@router.put("/{name}", dependencies=needs(brands.put))
async def put_brand(runtime: CurrentRuntime, caller: CurrentCaller, name: str, brand: Brand) -> Brand:
    """Add or replace a brand. If it is marked as the default, the previous default stops being one."""
    if brand.name != name:
        raise Refusal.because("invalid_field", "name", "must be the name in the URL; a brand cannot be renamed")
    await brands.put(runtime, caller, brand)
    return brand
