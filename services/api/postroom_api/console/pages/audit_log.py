"""The page of the audit log."""

from starlette.responses import Response

from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.admin import audit_log

pages = Pages()


@pages.get("/audit", audit_log.find)
async def entries(request: ConsoleRequest) -> Response:
    wanted = {name: request.query(name) for name in ("actor", "action", "target")}
    found = await audit_log.find(request.runtime, request.caller, **wanted, **request.bounds)
    return request.render("audit.html", page=request.page(found), wanted=wanted)
