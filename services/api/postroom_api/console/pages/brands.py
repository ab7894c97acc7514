"""Brands, with a preview of a mail in each."""

import asyncio
from collections.abc import Mapping, Sequence

from starlette.responses import Response

from postroom.errors import ConflictError
from postroom_api.console.brand_form import COLORS, FIELDS, as_typed, read_brand
from postroom_api.console.failures import MISTAKES, lines_of
from postroom_api.console.previews import Trial, add_preview
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.access.callers import Permission
from postroom_core.admin import brands as operations
from postroom_core.templates.brand_store import get_brand, list_brands
from postroom_core.templates.definition import Template, TemplateSource
from postroom_core.templates.language.syntax import Problem
from postroom_core.templates.layout.brand import PLAIN_BRAND, Brand
from postroom_core.templates.review import review
from postroom_core.templates.rows import TemplateContext

_SPECIMEN = TemplateSource(
    subject="Your order is on its way",
    body="""\
# Your order is on its way

This is how a Markdown mail looks in this brand, with [a link](https://example.com/) and **strong words**.

| Item | Price |
|---|--:|
| Notebook | €12.00 |
| Pencils | €4.50 |

[Track your parcel](https://example.com/){.button}
""",
)

pages = Pages()


def _typed(visit: ConsoleRequest) -> dict[str, str]:
    return {name: visit.field(name) for name in FIELDS}


def _editor(
    visit: ConsoleRequest, stored: Brand | None, typed: Mapping[str, str], problems: Sequence[str] = ()
) -> Response:
    shown = stored or PLAIN_BRAND
    return visit.render(
        "brands/editor.html",
        status_code=422 if problems else 200,
        name=stored and stored.name,
        typed=typed,
        problems=problems,
        colors=COLORS,
        palettes={"light": shown.light_palette, "dark": shown.dark_palette},
    )


async def _try_form(visit: ConsoleRequest) -> Trial:
    brand = read_brand(_typed(visit) | {"name": visit.field("name").strip() or "brand"})
    template = Template(name="specimen", brand=brand.name)
    found = await asyncio.to_thread(review, template, _SPECIMEN, TemplateContext({brand.name: brand}, {}))
    return Trial([Problem("", None, problem.message) for problem in found.problems], found.rendered)


add_preview(pages, "/brands/-", _try_form)


@pages.get("/brands", Permission.VIEW)
async def listing(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        return visit.render("brands/list.html", brands=await list_brands(connection))


@pages.get("/brands/-/new", Permission.MANAGE)
async def new(visit: ConsoleRequest) -> Response:
    return _editor(visit, None, dict.fromkeys(FIELDS, ""))


@pages.post("/brands/-/new", Permission.MANAGE)
async def create(visit: ConsoleRequest) -> Response:
    async with visit.database.autocommit() as connection:
        taken = [brand.name for brand in await list_brands(connection)]
    try:
        brand = read_brand(_typed(visit))
        if brand.name in taken:
            raise ConflictError("name: there is a brand of that name already")
        await operations.put(visit.runtime, visit.caller, brand)
    except MISTAKES as mistake:
        return _editor(visit, None, _typed(visit), lines_of(mistake))
    return visit.redirect(f"/brands/{brand.name}", "Created.")


async def _stored(visit: ConsoleRequest) -> Brand:
    async with visit.database.autocommit() as connection:
        return await get_brand(connection, visit.name)


@pages.get("/brands/{name}", Permission.VIEW)
async def editor(visit: ConsoleRequest) -> Response:
    stored = await _stored(visit)
    return _editor(visit, stored, as_typed(stored))


@pages.post("/brands/{name}", Permission.MANAGE)
async def save(visit: ConsoleRequest) -> Response:
    stored = await _stored(visit)
    typed = _typed(visit) | {"name": stored.name}
    try:
        changes = await operations.put(visit.runtime, visit.caller, read_brand(typed))
    except MISTAKES as mistake:
        return _editor(visit, stored, typed, lines_of(mistake))
    return visit.redirect(f"/brands/{stored.name}", "Saved." if changes else "Nothing had changed.")
