"""The audit log."""

from starlette.responses import Response

from postroom.access.audit import find_audit_entries
from postroom.access.callers import Permission
from postroom_api.console.routing import Pages
from postroom_api.console.visit import PAGE_SIZE, Visit

pages = Pages()


@pages.get("/audit", Permission.ADMIN)
async def entries(visit: Visit) -> Response:
    wanted = {name: visit.query(name) for name in ("actor", "action", "target")}
    async with visit.database.autocommit() as connection:
        found = await find_audit_entries(connection, **wanted, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("audit.html", page=visit.page(found), wanted=wanted)
