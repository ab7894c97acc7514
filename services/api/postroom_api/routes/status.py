"""Routes that say whether mail can be sent now, and how much has been sent."""

from fastapi import APIRouter

from postroom_api.dependencies import Authenticated, needs
from postroom_api.parameters import Page, Text
from postroom_core.admin import readiness, statistics
from postroom_core.admin.readiness import Readiness
from postroom_core.admin.statistics import Statistics

router = APIRouter(tags=["status"])


@router.get("/readiness", dependencies=needs(readiness.read))
async def get_readiness(
    request: Authenticated, provider: Text | None = None, brand: Text | None = None
) -> Page[Readiness]:
    """Say for each category whether mail from this key could be sent now, and if not, why."""
    outages = await request.backend.outages.current()
    return Page(items=await request.run(readiness.read, outages, provider_name=provider, brand_name=brand))


@router.get("/statistics", dependencies=needs(statistics.read))
async def get_statistics(request: Authenticated) -> Statistics:
    """Show the figures of the console's home page."""
    return await request.run(statistics.read)
