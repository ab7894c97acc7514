"""The pages of keys, of staff and of the audit log."""

from collections.abc import Mapping
from urllib.parse import urlencode

from pydantic import TypeAdapter
from starlette.responses import Response, StreamingResponse

from postroom.errors import PostroomError
from postroom_api.console.errors import USER_ERRORS, error_lines
from postroom_api.console.formats import counted, sentence
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.access.keys import read_key_expiry
from postroom_core.access.staff.settings import CALLBACK_PATH, StaffSettings
from postroom_core.admin import audit_log, keys, staff
from postroom_core.admin.audit_log import AuditFilter, ExportFormat
from postroom_core.runtime.settings import parse_time

pages = Pages()

_AUDIT_FIELDS = ("actor", "action", "target", "since", "until")


@pages.get("/keys", keys.list_all)
async def list_keys(request: ConsoleRequest) -> Response:
    return request.render("access/keys.html", keys=await request.run(keys.list_all))


@pages.get("/keys/new", keys.create)
async def new_key_form(request: ConsoleRequest) -> Response:
    return request.render("access/new_key.html", typed=request.field, chosen=["send"], problems=[])


@pages.post("/keys/new", keys.create)
async def create_key(request: ConsoleRequest) -> Response:
    chosen, expires = request.form.getlist("permission"), request.field("expires").strip()
    try:
        created = await request.run(
            keys.create,
            request.field("name").strip(),
            [permission for permission in Permission if permission in chosen],
            request.field("tenants").replace(",", " ").split() or None,
            read_key_expiry(expires) if expires else None,
        )
    except USER_ERRORS as error:
        context = {"typed": request.field, "chosen": chosen, "problems": [*map(sentence, error_lines(error))]}
        return request.render("access/new_key.html", status_code=422, **context)
    return request.render("access/created_key.html", key=created)


@pages.action("/keys/{id}/revoke", keys.revoke, back="/keys")
async def revoke_key(request: ConsoleRequest) -> str:
    revoked = await request.run(keys.revoke, request.id)
    return f"Revoked key {revoked.id} of {revoked.name}."


@pages.get("/staff", staff.list_roles)
async def list_staff(request: ConsoleRequest) -> Response:
    settings = request.runtime.settings(StaffSettings)
    return request.render(
        "access/staff.html",
        roles=await request.run(staff.list_roles),
        sessions=await request.run(staff.list_sessions),
        issuer=settings.issuer,
        redirect_uri=(settings.console_url or request.origin) + CALLBACK_PATH,
    )


@pages.action("/staff/sign-out", staff.sign_out, back="/staff")
async def sign_person_out(request: ConsoleRequest) -> str:
    return f"Ended {counted(await request.run(staff.sign_out, request.field('person')), 'session')}."


def _audit_filter(typed: Mapping[str, str]) -> AuditFilter:
    try:
        times = {name: parse_time(typed[name]) for name in ("since", "until") if name in typed}
    except ValueError as error:
        raise PostroomError(f"a time {error}") from None
    return TypeAdapter(AuditFilter).validate_python({**typed, **times})


@pages.get("/audit", audit_log.find)
async def list_audit_entries(request: ConsoleRequest) -> Response:
    typed = {name: value for name in _AUDIT_FIELDS if (value := request.query(name))}
    if sealed := request.query("q"):
        typed["address"] = request.unseal(sealed, "audit")
    found = await request.run(audit_log.find, _audit_filter(typed), **request.bounds)
    return request.render("access/audit.html", page=request.page(found), typed=typed)


@pages.post("/audit/search", audit_log.find)
async def filter_audit_entries(request: ConsoleRequest) -> Response:
    query = request.filled(*_AUDIT_FIELDS)
    if address := request.field("address").strip():
        query["q"] = request.seal(address, "audit")
    return request.redirect(f"/audit?{urlencode(query)}")


@pages.post("/audit/export", audit_log.export)
async def export_audit_entries(request: ConsoleRequest) -> Response:
    format = TypeAdapter(ExportFormat).validate_python(request.field("format") or "csv")
    lines = await request.run(audit_log.export, _audit_filter(request.filled(*_AUDIT_FIELDS, "address")), format)
    download = {"Content-Disposition": f'attachment; filename="audit.{format}"'}
    return StreamingResponse(lines, media_type=format.media_type, headers=download)
