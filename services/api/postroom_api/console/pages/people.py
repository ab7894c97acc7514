"""The page on which an admin exports a person's data, or erases it after a dry run."""

from pydantic import BaseModel
from starlette.responses import Response, StreamingResponse

from postroom_api.console.errors import USER_ERRORS, error_lines
from postroom_api.console.formats import sentence
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_api.routes.people import ZIP_HEADERS
from postroom_core.access.tenant_choice import choose_tenant
from postroom_core.admin.erasure.erase import erase
from postroom_core.admin.export.export import export_person

pages = Pages()


class _Person(BaseModel, frozen=True):
    address: str = ""
    tenant: str | None = None


def _form(request: ConsoleRequest, person: _Person, error: Exception | None = None) -> Response:
    problems = list(map(sentence, error_lines(error))) if error else []
    return request.render("people/form.html", status_code=422 if error else 200, person=person, problems=problems)


@pages.get("/people", export_person)
async def form(request: ConsoleRequest) -> Response:
    return _form(request, _Person())


@pages.post("/people/export", export_person)
async def export(request: ConsoleRequest) -> Response:
    person = _Person(**request.filled("address", "tenant"))
    try:
        caller = await choose_tenant(request.runtime, request.caller, person.tenant)
        return StreamingResponse(await export_person(request.runtime, caller, person.address), headers=ZIP_HEADERS)
    except USER_ERRORS as error:
        return _form(request, person, error)


@pages.post("/people/dry-run", erase)
async def dry_run(request: ConsoleRequest) -> Response:
    return await _erase(request, _Person(**request.filled("address", "tenant")), dry_run=True)


@pages.post("/people/erase", erase)
async def confirm(request: ConsoleRequest) -> Response:
    """Only a dry run's page has the sealed field, so what is erased is what that page showed."""
    person = _Person.model_validate_json(request.unseal(request.field("person"), "erasure"))
    return await _erase(request, person, dry_run=False)


async def _erase(request: ConsoleRequest, person: _Person, *, dry_run: bool) -> Response:
    try:
        caller = await choose_tenant(request.runtime, request.caller, person.tenant)
        erased = await erase(request.runtime, caller, [person.address], dry_run=dry_run)
    except USER_ERRORS as error:
        return _form(request, person, error)
    return request.render(
        "people/erasure.html",
        address=person.address,
        tenants=caller.tenants,
        erased=erased,
        warnings=list(map(sentence, erased.warnings)),
        sealed=request.seal(person.model_copy(update={"tenant": caller.chosen_tenant}).model_dump_json(), "erasure"),
    )
