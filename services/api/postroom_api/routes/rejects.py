"""Commands that did not become a message: refused ones and parked ones."""

from typing import Annotated

from fastapi import APIRouter, Query

from postroom.results import Result
from postroom_api.dependencies import Manager, Shared, Viewer, ViewerOrSender
from postroom_api.pagination import Page, PageQuery
from postroom_api.parameters import Address, Id, Text
from postroom_core.admin.parked import discard as discard_command
from postroom_core.admin.parked import replay as replay_command
from postroom_core.intake.parked import ParkedCommand, find_parked
from postroom_core.intake.refusals import RefusedCommand, find_refusals

router = APIRouter(tags=["refused and parked commands"])


class ParkedQuery(PageQuery):
    address: Address | None = None
    idempotency_key: Text | None = None


class RefusalQuery(ParkedQuery):
    producer: Text | None = None
    linked_table: Text | None = None
    linked_id: Text | None = None


@router.get("/refusals")
async def list_refusals(
    backend: Shared, caller: ViewerOrSender, query: Annotated[RefusalQuery, Query()]
) -> Page[RefusedCommand]:
    """Newest first. A `send` key finds only its own producer's."""
    if caller.only_producer and query.producer not in (None, caller.only_producer):
        return Page(items=[])
    window = query.window
    async with backend.database.autocommit() as connection:
        found = await find_refusals(
            connection,
            producer=caller.only_producer or query.producer,
            key=query.idempotency_key,
            address=query.address,
            linked_table=query.linked_table,
            linked_id=query.linked_id,
            before=window.before,
            limit=window.fetch,
        )
    return window.page(found)


@router.get("/parked")
async def list_parked(backend: Shared, _: Viewer, query: Annotated[ParkedQuery, Query()]) -> Page[ParkedCommand]:
    """Commands that crashed intake, newest first."""
    window = query.window
    async with backend.database.autocommit() as connection:
        found = await find_parked(
            connection, key=query.idempotency_key, address=query.address, before=window.before, limit=window.fetch
        )
    return window.page(found)


@router.post("/parked/{id}/replay")
async def replay_parked(backend: Shared, caller: Manager, id: Id) -> Result:
    """Take it in again. If it still crashes, the answer is 409 and it stays parked."""
    return await replay_command(backend.runtime, caller, id)


@router.delete("/parked/{id}", status_code=204)
async def discard_parked(backend: Shared, caller: Manager, id: Id) -> None:
    await discard_command(backend.runtime, caller, id)
