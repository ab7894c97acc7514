"""Keys, producers and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from postroom_api.dependencies import Admin, Anyone, Shared
from postroom_api.pagination import Page, PageQuery
from postroom_api.parameters import Given, Id, Text
from postroom_api.routes import producers
from postroom_core.access import keys
from postroom_core.access.audit import AuditEntry, find_audit_entries
from postroom_core.access.callers import Permission
from postroom_core.access.keys import ApiKey, NewApiKey
from postroom_core.access.producers import Producer, load_producers

router = APIRouter(tags=["access"])
router.include_router(producers.router)


class Identity(BaseModel, frozen=True):
    producer: str
    permissions: list[Permission] = Field(description="Implied ones too.")
    limits: Producer | None


class KeyOrder(Given):
    name: Text
    permissions: list[Permission] = Field(max_length=len(Permission))


class AuditQuery(PageQuery):
    actor: Text | None = Field(None, description="Such as `cli:root` or `key:billing#3`.")
    action: Text | None = Field(None, description="Such as `message.read_body`.")
    target: Text | None = Field(None, description="A message's id, a template's name and so on.")


@router.get("/me")
async def get_identity(backend: Shared, caller: Anyone) -> Identity:
    """What this key is, and may do."""
    async with backend.database.autocommit() as connection:
        limits = (await load_producers(connection)).limits_of(caller.name)
    return Identity(producer=caller.name, permissions=[*filter(caller.may, Permission)], limits=limits)


@router.get("/keys")
async def list_keys(backend: Shared, _: Admin) -> Page[ApiKey]:
    """Newest first, revoked ones too."""
    async with backend.database.autocommit() as connection:
        return Page(items=await keys.list_keys(connection))


@router.post("/keys", status_code=201)
async def create_key(backend: Shared, caller: Admin, order: KeyOrder) -> NewApiKey:
    async with backend.database.transaction() as connection:
        return await keys.create_key(connection, caller.actor, order.name, order.permissions)


@router.post("/keys/{id}/revoke")
async def revoke_key(backend: Shared, caller: Admin, id: Id) -> ApiKey:
    """It stops working at once, on every replica, and its console sessions end."""
    async with backend.database.transaction() as connection:
        return await keys.revoke_key(connection, caller.actor, id)


@router.get("/audit")
async def list_audit_entries(backend: Shared, _: Admin, query: Annotated[AuditQuery, Query()]) -> Page[AuditEntry]:
    """Newest first."""
    window = query.window
    async with backend.database.autocommit() as connection:
        found = await find_audit_entries(connection, **query.filters, before=window.before, limit=window.fetch)
    return window.page(found)
