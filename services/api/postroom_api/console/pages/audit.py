"""The audit log."""

from starlette.responses import Response

from postroom_api.console.request import PAGE_SIZE, ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.audit import find_audit_entries
from postroom_core.access.callers import Permission

pages = Pages()


@pages.get("/audit", Permission.ADMIN)
async def entries(visit: ConsoleRequest) -> Response:
    wanted = {name: visit.query(name) for name in ("actor", "action", "target")}
    async with visit.database.autocommit() as connection:
        found = await find_audit_entries(connection, **wanted, before=visit.before, limit=PAGE_SIZE + 1)
    return visit.render("audit.html", page=visit.page(found), wanted=wanted)
