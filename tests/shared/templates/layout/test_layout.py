import itertools

from postroom.enums import Category
from postroom_core.templates.compiler import CompiledSource
from postroom_core.templates.language.values import Reader
from postroom_core.templates.layout.brand import AA_RATIO, Brand, contrast
from postroom_core.templates.layout.page import Layout
from postroom_core.templates.models import Template, TemplateContext, TemplateSource
from postroom_core.templates.review import review
from tests.shared.templates.rendering import declare

BRAND = Brand(
    name="shop",
    label="Shop",
    default=True,
    logo_url="https://example.com/light.png",
    dark_logo_url="https://example.com/dark.png",
    light={"accent": "#7c2d92"},
    footer="[Help](https://example.com/help)",
    postal_address="1 High Street",
)
BODY = """# Title
{{long}} `code` https://example.com/{{long}}

> A [note](https://example.com)

- item

| Name | Day |
|---|---|
| {{long}} | Wednesday |

[Pay](https://example.com){.button}
"""
# The colours of each piece of text that shows, and of the nearest background behind it.
COLORS = """() => [...document.querySelectorAll('body *')]
    .filter(element => element.checkVisibility())
    .filter(element => [...element.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .map(element => {
        let behind = element;
        while (getComputedStyle(behind).backgroundColor === 'rgba(0, 0, 0, 0)') behind = behind.parentElement;
        return [getComputedStyle(element).color, getComputedStyle(behind).backgroundColor]
            .map(color => '#' + color.match(/\\d+/g).map(n => (+n).toString(16).padStart(2, '0')).join(''));
    })"""


async def test_the_layout_fits_and_is_readable_on_a_phone_and_a_desk_in_both_schemes(browser):
    content = TemplateSource(subject="Hi", preheader="Preview", body=BODY, variables=declare(long="string"))
    template = Template(name="t", category="notification")
    html = review(template, content, TemplateContext({"shop": BRAND}, {}), {"long": "x" * 200}).rendered.html
    page = await browser.new_page()
    await page.route("**/*", lambda route: route.abort())
    await page.set_content(html)
    for width, scheme in itertools.product((390, 600, 1200), ("light", "dark")):
        await page.set_viewport_size({"width": width, "height": 800})
        await page.emulate_media(color_scheme=scheme)
        assert await page.evaluate("document.documentElement.scrollWidth") == width
        assert (await page.locator(".card").bounding_box())["width"] <= min(600, width - 24)
        assert await page.locator("img:visible").get_attribute("src") == f"https://example.com/{scheme}.png"
        assert "Preview" not in await page.inner_text("body")
        colors = await page.evaluate(COLORS)
        assert min(contrast(*pair) for pair in colors) >= AA_RATIO
        assert colors[0][1] == getattr(BRAND, f"{scheme}_palette").card


def test_one_compiled_template_takes_each_brands_colours_header_and_footer():
    compiled = CompiledSource(TemplateSource(subject="Hi", body="[Pay](https://example.com){.button}"))
    for label, accent, other in (("North", "#7c2d92", "#14532d"), ("South", "#14532d", "#7c2d92")):
        layout = Layout(Brand(name=label, label=label, light={"accent": accent}, postal_address=f"{label} Street"))
        mail, _ = compiled.render(layout, {}, Reader("en", "en"), None)
        assert f"background:{accent};border:solid {accent}" in mail.html
        assert other not in mail.html
        assert f">{label}</span>" in mail.html
        assert compiled.footer(layout, Category.MARKETING).text == f"{label} Street"
