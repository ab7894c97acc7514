"""The pages that list and edit brands, with a preview of a mail in each."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from starlette.responses import Response

from postroom.enums import Category
from postroom.errors import ConflictError
from postroom_api.console.brand_form import COLORS, read_brand, to_fields, translation_prefixes, typed_fields
from postroom_api.console.errors import USER_ERRORS, error_lines
from postroom_api.console.previews import add_preview
from postroom_api.console.request import ConsoleRequest
from postroom_api.console.routes import Pages
from postroom_core.admin import brands, files
from postroom_core.templates.language.syntax import Problem
from postroom_core.templates.layout.brand import PLAIN_BRAND, Brand
from postroom_core.templates.models import Template, TemplateContext, TemplateSource
from postroom_core.templates.review import Review, review
from postroom_core.templates.secure_message import secure_message_source
from postroom_core.templates.texts.built_in import ENGLISH, built_in_texts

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


async def _editor(
    request: ConsoleRequest, stored: Brand | None, typed: Mapping[str, str], problems: Sequence[str] = ()
) -> Response:
    shown = stored or PLAIN_BRAND
    return request.render(
        "brands/editor.html",
        status_code=422 if problems else 200,
        name=stored and stored.name,
        managed_by=stored and await request.run_if_allowed(files.get_owner, "brands", stored.name),
        typed=typed,
        problems=problems,
        locales=list(shown.translations),
        colors=COLORS,
        translations=translation_prefixes(typed),
        built_in_texts=built_in_texts(ENGLISH),
        palettes={"light": shown.light_palette, "dark": shown.dark_palette},
    )


async def _preview_form(request: ConsoleRequest) -> Review:
    brand = read_brand(typed_fields(request) | {"name": request.field("name").strip() or "brand"})
    template, mail = Template(name="sample", brand=brand.name), _SAMPLE_MAIL
    if (locale := request.field("preview_locale")) in brand.translations:
        # This is the one mail that exists in other languages. As a notification, it shows the unsubscribe link too.
        template = Template(name="sample", brand=brand.name, category=Category.NOTIFICATION)
        mail = secure_message_source(brand, locale).model_copy(update={"locale": locale})
    found = await asyncio.to_thread(review, template, mail, TemplateContext({brand.name: brand}, {}))
    return replace(found, problems=[Problem("", None, problem.message) for problem in found.problems])


add_preview(pages, "/brands/-", brands.get, _preview_form)


@pages.get("/brands", brands.list_all)
async def listing(request: ConsoleRequest) -> Response:
    return request.render("brands/list.html", brands=await request.run(brands.list_all))


@pages.get("/brands/-/new", brands.put)
async def new(request: ConsoleRequest) -> Response:
    return await _editor(request, None, dict.fromkeys(to_fields(PLAIN_BRAND), ""))


@pages.post("/brands/-/new", brands.put)
async def create(request: ConsoleRequest) -> Response:
    taken = [brand.name for brand in await request.run(brands.list_all)]
    try:
        brand = read_brand(typed_fields(request))
        if brand.name in taken:
            raise ConflictError("name: there is a brand of that name already")
        await request.run(brands.put, brand)
    except USER_ERRORS as error:
        return await _editor(request, None, typed_fields(request), error_lines(error))
    return request.redirect(f"/brands/{brand.name}", "Created.")


@pages.get("/brands/{name}", brands.get)
async def editor(request: ConsoleRequest) -> Response:
    stored = await request.run(brands.get, request.name)
    return await _editor(request, stored, to_fields(stored))


@pages.post("/brands/{name}", brands.put)
async def save(request: ConsoleRequest) -> Response:
    stored = await request.run(brands.get, request.name)
    typed = typed_fields(request) | {"name": stored.name}
    try:
        changes = await request.run(brands.put, read_brand(typed))
    except USER_ERRORS as error:
        return await _editor(request, stored, typed, error_lines(error))
    return request.redirect(f"/brands/{stored.name}", "Saved." if changes else "Nothing had changed.")
