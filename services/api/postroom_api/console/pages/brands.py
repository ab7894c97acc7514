"""The pages that list and edit brands, with a preview of a mail in each."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from starlette.responses import Response

from postroom.errors import ConflictError, PostroomError
from postroom_api.console.errors import USER_ERRORS, error_lines
from postroom_api.console.previews import add_preview
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.admin import brands
from postroom_core.templates.language.syntax import Problem
from postroom_core.templates.layout.brand import PLAIN_BRAND, Brand, Colors
from postroom_core.templates.models import Template, TemplateContext, TemplateSource
from postroom_core.templates.review import Review, review

SCHEMES = ("light", "dark")
COLORS = tuple(Colors.model_fields)
_PLAIN = tuple(name for name in Brand.model_fields if name not in (*SCHEMES, "social_links"))
FIELDS = (*_PLAIN, "social_links", *(f"{scheme}.{color}" for scheme in SCHEMES for color in COLORS))

_SAMPLE_MAIL = TemplateSource(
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


def to_fields(brand: Brand) -> dict[str, str]:
    typed = {name: getattr(brand, name) for name in _PLAIN}
    typed |= {f"{scheme}.{color}": value for scheme in SCHEMES for color, value in getattr(brand, scheme)}
    typed["social_links"] = "\n".join(f"{link.label} {link.url}" for link in brand.social_links)
    return {name: str(value or "") for name, value in typed.items()}


def read_brand(typed: Mapping[str, str]) -> Brand:
    given: dict[str, object] = {name: value for name in _PLAIN if (value := typed[name].strip())}
    for scheme in SCHEMES:
        written = {color: typed[f"{scheme}.{color}"].strip() for color in COLORS}
        # Design tools copy a colour without its #.
        given[scheme] = {color: "#" + value.removeprefix("#") for color, value in written.items() if value}
    given["social_links"] = [_social_link(line) for line in typed["social_links"].splitlines() if line.strip()]
    return Brand.model_validate(given)


def _social_link(line: str) -> dict[str, str]:
    *label, url = line.rsplit(maxsplit=1)
    if not label:
        raise PostroomError("social_links: each line is a label and then a link, as in Blog https://example.com/blog")
    return {"label": label[0].strip(), "url": url}


def _fields(request: ConsoleRequest) -> dict[str, str]:
    return {name: request.field(name) for name in FIELDS}


def _editor(
    request: ConsoleRequest, stored: Brand | None, typed: Mapping[str, str], problems: Sequence[str] = ()
) -> Response:
    shown = stored or PLAIN_BRAND
    return request.render(
        "brands/editor.html",
        status_code=422 if problems else 200,
        name=stored and stored.name,
        typed=typed,
        problems=problems,
        colors=COLORS,
        palettes={"light": shown.light_palette, "dark": shown.dark_palette},
    )


async def _preview_form(request: ConsoleRequest) -> Review:
    brand = read_brand(_fields(request) | {"name": request.field("name").strip() or "brand"})
    template = Template(name="sample", brand=brand.name)
    found = await asyncio.to_thread(review, template, _SAMPLE_MAIL, TemplateContext({brand.name: brand}, {}))
    return replace(found, problems=[Problem("", None, problem.message) for problem in found.problems])


add_preview(pages, "/brands/-", brands.get, _preview_form)


@pages.get("/brands", brands.list_all)
async def listing(request: ConsoleRequest) -> Response:
    return request.render("brands/list.html", brands=await request.run(brands.list_all))


@pages.get("/brands/-/new", brands.put)
async def new(request: ConsoleRequest) -> Response:
    return _editor(request, None, dict.fromkeys(FIELDS, ""))


@pages.post("/brands/-/new", brands.put)
async def create(request: ConsoleRequest) -> Response:
    taken = [brand.name for brand in await request.run(brands.list_all)]
    try:
        brand = read_brand(_fields(request))
        if brand.name in taken:
            raise ConflictError("name: there is a brand of that name already")
        await request.run(brands.put, brand)
    except USER_ERRORS as error:
        return _editor(request, None, _fields(request), error_lines(error))
    return request.redirect(f"/brands/{brand.name}", "Created.")


@pages.get("/brands/{name}", brands.get)
async def editor(request: ConsoleRequest) -> Response:
    stored = await request.run(brands.get, request.name)
    return _editor(request, stored, to_fields(stored))


@pages.post("/brands/{name}", brands.put)
async def save(request: ConsoleRequest) -> Response:
    stored = await request.run(brands.get, request.name)
    typed = _fields(request) | {"name": stored.name}
    try:
        changes = await request.run(brands.put, read_brand(typed))
    except USER_ERRORS as error:
        return _editor(request, stored, typed, error_lines(error))
    return request.redirect(f"/brands/{stored.name}", "Saved." if changes else "Nothing had changed.")
