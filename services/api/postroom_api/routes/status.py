"""How things stand."""

from fastapi import APIRouter

from postroom_api.dependencies import Shared, Viewer, ViewerOrSender
from postroom_api.pagination import Page
from postroom_api.parameters import Text
from postroom_core.admin.readiness import Readiness, read_readiness
from postroom_core.admin.statistics import Statistics, read_statistics
from postroom_core.runtime.settings import NetworkSettings

router = APIRouter(tags=["status"])


@router.get("/readiness")
async def get_readiness(
    backend: Shared, caller: ViewerOrSender, provider: Text | None = None, brand: Text | None = None
) -> Page[Readiness]:
    """For each category, whether mail from this key could go out now, and why not."""
    outages = await backend.outages.current()
    async with backend.database.autocommit() as connection:
        found = await read_readiness(
            connection,
            producer=caller.name,
            has_public_url=backend.runtime.settings(NetworkSettings).public_url is not None,
            outages=outages,
            provider_name=provider,
            brand_name=brand,
        )
    return Page(items=found)


@router.get("/statistics")
async def get_statistics(backend: Shared, _: Viewer) -> Statistics:
    """The figures of the console's home page."""
    async with backend.database.autocommit() as connection:
        return await read_statistics(connection)
