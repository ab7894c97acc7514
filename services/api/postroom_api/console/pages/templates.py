"""Templates: their versions, the editor, and what a version goes through before mail uses it."""

import asyncio
from collections.abc import Mapping, Sequence

from starlette.responses import Response

from postroom.enums import Category
from postroom.errors import ConflictError, NotFoundError
from postroom_api.console.failures import MISTAKES, lines_of
from postroom_api.console.previews import Trial, add_preview
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_api.console.template_form import FIELDS, as_typed, changes_between, read_content
from postroom_core.access.callers import Permission
from postroom_core.admin import templates as operations
from postroom_core.email.lookup import parse_id
from postroom_core.templates.classification import describe_classifications
from postroom_core.templates.definition import Template, TemplateKind, TemplateSource, Version, VersionStatus
from postroom_core.templates.language.variables import Variable, classified_names
from postroom_core.templates.review import review
from postroom_core.templates.rows import TemplateContext, load_context
from postroom_core.templates.store import TemplateDetail, get_template, list_templates, loosened_by, loosening_versions

_SHARED = tuple(name for name in Template.model_fields if name != "name")
_STARTER = TemplateSource(
    subject="Welcome, {{name|friend}}",
    body="# Welcome, {{name|friend}}\n\nYour account is ready.\n\n[Get started](https://example.com/){.button}\n",
    variables=[Variable(name="name", required=False)],
)
_VERSION = "/templates/{name}/versions/{number}"
_BACK = "/templates/{name}?version={number}"

pages = Pages()


def _typed(visit: ConsoleRequest) -> dict[str, str]:
    return {name: visit.field(name) for name in ("name", *_SHARED, *FIELDS)}


def _shared(visit: ConsoleRequest, name: str) -> Template:
    return Template.model_validate(visit.filled(*_SHARED) | {"name": name})


def _number(visit: ConsoleRequest) -> int:
    return parse_id(visit.request.path_params["number"])


async def _context(visit: ConsoleRequest) -> TemplateContext:
    async with visit.database.autocommit() as connection:
        return await load_context(connection)


async def _stored(visit: ConsoleRequest) -> TemplateDetail:
    async with visit.database.autocommit() as connection:
        return await get_template(connection, visit.name)


def _editable(visit: ConsoleRequest, template: Template) -> bool:
    return visit.caller.may(operations.needed_to_edit(template))


async def _try_content(visit: ConsoleRequest, template: Template) -> Trial:
    context = await _context(visit)
    found = await asyncio.to_thread(lambda: review(template, read_content(_typed(visit)), context))
    return Trial(found.problems, found.rendered)


async def _try_new(visit: ConsoleRequest) -> Trial:
    return await _try_content(visit, _shared(visit, "unnamed"))


async def _try_change(visit: ConsoleRequest) -> Trial:
    return await _try_content(visit, await _stored(visit))


add_preview(pages, "/templates/-", _try_new)
add_preview(pages, "/templates/{name}", _try_change)


async def _form(
    visit: ConsoleRequest, page: str, typed: Mapping[str, object], problems: Sequence[str], **more: object
) -> Response:
    return visit.render(
        f"templates/{page}.html",
        status_code=422 if problems else 200,
        typed=typed,
        problems=problems,
        kinds=list(TemplateKind),
        categories=list(Category),
        brands=list((await _context(visit)).brands),
        **more,
    )


@pages.get("/templates", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        return visit.render("templates/list.html", templates=await list_templates(connection))


@pages.get("/templates/-/new", Permission.MANAGE)
async def new(visit: ConsoleRequest) -> Response:
    return await _form(visit, "new", _typed(visit) | as_typed(_STARTER) | {"category": Category.TRANSACTIONAL}, ())


@pages.post("/templates/-/new", Permission.MANAGE)
async def create(visit: ConsoleRequest) -> Response:
    try:
        template = _shared(visit, visit.field("name").strip())
        content = await asyncio.to_thread(read_content, _typed(visit))
        if await operations.create(visit.runtime, visit.caller, template, content) is None:
            raise ConflictError("name: there is a template of that name already")
    except MISTAKES as mistake:
        return await _form(visit, "new", _typed(visit), lines_of(mistake))
    return visit.redirect(f"/templates/{template.name}", "Created.")


def _latest(template: TemplateDetail, status: VersionStatus, locale: str) -> Version | None:
    return next((one for one in template.versions if one.status is status and one.content.locale == locale), None)


def _opened(visit: ConsoleRequest, template: TemplateDetail) -> Version:
    """The one asked for; else the draft, as editing the active version would set that aside."""
    if asked := visit.query("version"):
        for version in template.versions:
            if str(version.number) == asked:
                return version
        raise NotFoundError(f"template {template.name} has no such version")
    own = template.default_locale
    return (
        _latest(template, VersionStatus.DRAFT, own)
        or _latest(template, VersionStatus.ACTIVE, own)
        or template.versions[0]
    )


async def _editor(
    visit: ConsoleRequest, typed: Mapping[str, str] | None = None, problems: Sequence[str] = ()
) -> Response:
    template = await _stored(visit)
    version = _opened(visit, template)
    active = _latest(template, VersionStatus.ACTIVE, version.content.locale)
    async with visit.database.autocommit() as connection:
        loosened = await loosened_by(connection, version)
    return await _form(
        visit,
        "editor",
        typed or as_typed(version.content),
        problems,
        template=template,
        version=version,
        active=active,
        draft=_latest(template, VersionStatus.DRAFT, version.content.locale),
        changes=active and await asyncio.to_thread(changes_between, active.content, version.content),
        classified=classified_names(version.content.variables, (await _context(visit)).tables),
        loosened=describe_classifications(loosened),
        active_once_approved=operations.is_active_once_approved(version),
        editable=_editable(visit, template),
    )


@pages.get("/templates/{name}", Permission.VIEW)
async def editor(visit: ConsoleRequest) -> Response:
    return await _editor(visit)


@pages.post("/templates/{name}/versions", Permission.MANAGE)
async def save_draft(visit: ConsoleRequest) -> Response:
    try:
        content = await asyncio.to_thread(read_content, _typed(visit))
        draft = await operations.save_draft(visit.runtime, visit.caller, visit.name, content)
    except MISTAKES as mistake:
        return await _editor(visit, _typed(visit), lines_of(mistake))
    return visit.redirect(_BACK.format(name=draft.template, number=draft.number))


@pages.get("/templates/{name}/versions", Permission.VIEW)
async def versions(visit: ConsoleRequest) -> Response:
    template = await _stored(visit)
    async with visit.database.autocommit() as connection:
        loosening = await loosening_versions(connection, template)
    editable = _editable(visit, template)
    return visit.render("templates/versions.html", template=template, editable=editable, loosening=loosening)


@pages.get("/templates/{name}/settings", Permission.VIEW)
async def settings(visit: ConsoleRequest) -> Response:
    template = await _stored(visit)
    return await _form(visit, "settings", dict(template), (), template=template, editable=_editable(visit, template))


@pages.post("/templates/{name}/settings", Permission.MANAGE)
async def save_settings(visit: ConsoleRequest) -> Response:
    template = await _stored(visit)
    try:
        await operations.update(visit.runtime, visit.caller, _shared(visit, template.name))
    except MISTAKES as mistake:
        editable = _editable(visit, template)
        return await _form(visit, "settings", _typed(visit), lines_of(mistake), template=template, editable=editable)
    return visit.redirect(f"/templates/{template.name}/settings", "Saved.")


@pages.action(f"{_VERSION}/activate", Permission.MANAGE, back=_BACK)
async def activate(visit: ConsoleRequest) -> str:
    version = await operations.activate(visit.runtime, visit.caller, visit.name, _number(visit))
    return f"Mail uses version {version.number} from now on."


@pages.action(f"{_VERSION}/retire", Permission.MANAGE, back=_BACK)
async def retire(visit: ConsoleRequest) -> str:
    version = await operations.retire(visit.runtime, visit.caller, visit.name, _number(visit))
    return f"Retired version {version.number}."


@pages.action(f"{_VERSION}/approve", Permission.ADMIN, back=_BACK)
async def approve(visit: ConsoleRequest) -> str:
    version = await operations.approve(visit.runtime, visit.caller, visit.name, _number(visit))
    active = " Mail uses it." if version.status is VersionStatus.ACTIVE else ""
    return f"Approved version {version.number}, and no later one.{active}"


@pages.action(f"{_VERSION}/test", Permission.ADMIN, back=_BACK)
async def send_test(visit: ConsoleRequest) -> Response:
    result = await operations.send_test(visit.runtime, visit.caller, visit.name, _number(visit), visit.field("to"))
    return visit.to_message(result, "the test")
