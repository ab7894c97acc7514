"""The pages that list, add, lift, import and export suppressions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from pydantic import TypeAdapter
from starlette.datastructures import UploadFile
from starlette.responses import Response, StreamingResponse

from postroom.errors import ConflictError, PostroomError
from postroom_api.console.errors import USER_ERRORS, error_lines
from postroom_api.console.formats import counted, sentence
from postroom_api.console.request import MAX_FORM_BYTES, PAGE_SIZE, ConsoleRequest, Page
from postroom_api.console.routes import Pages
from postroom_core.admin import soft_bounces, suppressions
from postroom_core.admin.search import MAX_TEXT_LENGTH
from postroom_core.admin.suppression_files.import_report import ImportReport, explain
from postroom_core.email.search import parse_id
from postroom_core.storage.tables import UNDO_WITHIN
from postroom_core.suppressions.store import SuppressionFilter
from postroom_core.suppressions.suppression import (
    Scope,
    SuppressionError,
    SuppressionReason,
    read_expiry,
    suppression_key,
)

_FILTER = TypeAdapter(SuppressionFilter)
_CHOICES: dict[str, Any] = {"scopes": list(Scope), "reasons": list(SuppressionReason)}

pages = Pages()


def _scope_and_reason(read: Callable[[str], str | None]) -> SuppressionFilter:
    """Validates the two choices, which `read` takes from the form or from the query."""
    return _FILTER.validate_python({name: (read(name) or "").strip() or None for name in ("scope", "reason")})


@pages.get("/suppressions", suppressions.find)
async def listing(request: ConsoleRequest) -> Response:
    typed = request.unseal(sealed, "suppressions") if (sealed := request.query("q")) else ""
    chosen = _scope_and_reason(request.query)
    try:
        wanted = replace(chosen, address=suppression_key(typed))
    except SuppressionError:
        wanted = replace(chosen, search=typed)
    found = await request.run(suppressions.find, wanted, **request.bounds)
    return request.render("suppressions/list.html", page=request.page(found), typed=typed, wanted=wanted, **_CHOICES)


@pages.post("/suppressions/search", suppressions.find)
async def search(request: ConsoleRequest) -> Response:
    typed = request.field("search").strip()[:MAX_TEXT_LENGTH]
    query = request.filled("scope", "reason") | ({"q": request.seal(typed, "suppressions")} if typed else {})
    return request.redirect(f"/suppressions?{urlencode(query)}")


def _form(
    request: ConsoleRequest, page: str, problems: Sequence[str] = (), report: ImportReport | None = None
) -> Response:
    return request.render(
        f"suppressions/{page}.html",
        status_code=422 if problems else 200,
        typed=request.field,
        problems=problems,
        report=report,
        explain=explain,
        megabytes=MAX_FORM_BYTES // 2**20,
        **_CHOICES,
    )


@pages.get("/suppressions/new", suppressions.add)
async def new(request: ConsoleRequest) -> Response:
    return _form(request, "new")


@pages.post("/suppressions/new", suppressions.add)
async def add(request: ConsoleRequest) -> Response:
    try:
        chosen, expiry = _scope_and_reason(request.field), request.field("expires_at").strip()
        added = await request.run(
            suppressions.add,
            request.field("address"),
            source="console",
            scope=chosen.scope or Scope.ALL,
            reason=chosen.reason or SuppressionReason.MANUAL,
            note=request.field("note"),
            expires_at=read_expiry(expiry) if expiry else None,
        )
    except USER_ERRORS as error:
        return _form(request, "new", error_lines(error))
    return request.redirect("/suppressions", "Suppressed." if added else "That suppression existed already.")


@pages.action("/suppressions/lift", suppressions.remove, back="/suppressions")
async def lift(request: ConsoleRequest) -> str:
    chosen = _scope_and_reason(request.field)
    removal = await request.run(
        suppressions.remove,
        request.field("address"),
        scope=chosen.scope,
        reason=chosen.reason,
        lift_complaint=chosen.reason is SuppressionReason.COMPLAINT,
    )
    if removal.kept:
        return "Lifted. The address has another suppression, which stays."
    return "Lifted. Mail that was held back goes out only if you resend it."


@pages.get("/suppressions/soft-bounces", soft_bounces.find)
async def list_soft_bounces(request: ConsoleRequest) -> Response:
    path, after = request.http.url.path, parse_id(request.query("after") or "0")
    found, next_after = await request.run(soft_bounces.find, after=after, limit=PAGE_SIZE)
    kept: dict[str, object] = {"tenant": tenant} if (tenant := request.query("tenant")) else {}
    first = f"{path}?{urlencode(kept)}".removesuffix("?") if after else None
    page = Page(found, first, None if next_after is None else f"{path}?{urlencode(kept | {'after': next_after})}")
    return request.render("suppressions/soft_bounces.html", page=page)


@pages.action("/suppressions/soft-bounces/lift", soft_bounces.lift, back="/suppressions/soft-bounces")
async def lift_soft_bounces(request: ConsoleRequest) -> str:
    ids = None if request.field("all") else request.ids("id")
    if ids == []:
        raise PostroomError("tick the addresses to lift")
    lifted = await request.run(soft_bounces.lift, ids)
    return f"Lifted {counted(lifted, 'suppression')}. Mail that was held back goes out only if you resend it."


@pages.get("/suppressions/import", suppressions.import_csv)
async def choose_file(request: ConsoleRequest) -> Response:
    return _form(request, "import")


@pages.post("/suppressions/import", suppressions.import_csv)
async def import_file(request: ConsoleRequest) -> Response:
    try:
        chosen, upload = _scope_and_reason(request.field), request.form.get("file")
        if not isinstance(upload, UploadFile) or not upload.filename:
            raise PostroomError("choose a file")
        report = await request.run(
            suppressions.import_csv,
            upload.file,
            name=upload.filename,
            scope=chosen.scope or Scope.ALL,
            reason=chosen.reason,
        )
    except USER_ERRORS as error:
        # The form says that nothing was imported, which is true only when the check of the file failed.
        if isinstance(error, ConflictError):
            raise
        return _form(request, "import", [sentence(line) for line in error_lines(error)])
    return _form(request, "import", report=report)


@pages.get("/suppressions/imports", suppressions.find_imports)
async def imports(request: ConsoleRequest) -> Response:
    found = await request.run(suppressions.find_imports, **request.bounds)
    return request.render("suppressions/imports.html", page=request.page(found))


@pages.get("/suppressions/imports/{id}/undo", suppressions.undo_import)
async def confirm_undo(request: ConsoleRequest) -> Response:
    found = await request.run(suppressions.get_import, request.id)
    return request.render("suppressions/undo.html", one=found, days=UNDO_WITHIN.days)


@pages.action("/suppressions/imports/{id}/undo", suppressions.undo_import, back="/suppressions/imports")
async def undo(request: ConsoleRequest) -> str:
    undone = await request.run(suppressions.undo_import, request.id)
    kept = f" Kept {undone.kept:,} that another source also asks for." if undone.kept else ""
    return f"Removed {counted(undone.removed, 'suppression')}.{kept}"


@pages.post("/suppressions/export", suppressions.export_csv)
async def export(request: ConsoleRequest) -> Response:
    lines = await request.run(suppressions.export_csv)
    download = {"Content-Disposition": 'attachment; filename="suppressions.csv"'}
    return StreamingResponse(lines, media_type="text/csv", headers=download)
