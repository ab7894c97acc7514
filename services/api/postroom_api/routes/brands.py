"""Brands."""

from fastapi import APIRouter

from postroom.results import Refusal
from postroom_api.dependencies import Manager, Shared, Viewer
from postroom_api.pagination import Page
from postroom_core.admin import brands as operations
from postroom_core.templates import brand_store
from postroom_core.templates.layout.brand import Brand

router = APIRouter(prefix="/brands", tags=["brands"])


@router.get("")
async def list_brands(backend: Shared, _: Viewer) -> Page[Brand]:
    async with backend.database.autocommit() as connection:
        return Page(items=await brand_store.list_brands(connection))


@router.get("/{name}")
async def get_brand(backend: Shared, _: Viewer, name: str) -> Brand:
    async with backend.database.autocommit() as connection:
        return await brand_store.get_brand(connection, name)


@router.put("/{name}")
async def put_brand(backend: Shared, caller: Manager, name: str, brand: Brand) -> Brand:
    """Add or replace it. A new default takes over from the old one."""
    if brand.name != name:
        raise Refusal.because("invalid_field", "name", "must be the name in the URL; a brand cannot be renamed")
    await operations.put(backend.runtime, caller, brand)
    return brand
