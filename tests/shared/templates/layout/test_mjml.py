"""What Postroom adds to MJML, and what it refuses. `test_mjml_parity.py` compares the rest with mjml."""

from urllib.parse import unquote

import pytest
import tinycss2

from postroom_core.templates.compiler import CompiledSource
from postroom_core.templates.language.values import Reader
from postroom_core.templates.layout.brand import PLAIN_BRAND
from postroom_core.templates.layout.page import Layout
from postroom_core.templates.models import TemplateSource
from tests.shared.templates.rendering import Page, declare, problems, render

LINKS = ["https://example.com/1", "https://example.com/2"]


def document(body, head=""):
    return f"<mjml><mj-head>{head}</mj-head><mj-body>{body}</mj-body></mjml>"


def in_column(inside, head=""):
    return document(f"<mj-section><mj-column>{inside}</mj-column></mj-section>", head)


def compiled(body, **fields):
    return CompiledSource(TemplateSource(kind="mjml", subject="Hello", body=body, **fields))


def test_the_text_part_keeps_words_apart_and_signs_as_they_are():
    inside = "<mj-text>\n<b>Pat</b>\n<i>Lee</i>\n</mj-text><mj-text>Parcels < 2 kg, {{n}} > 1 & €> 0</mj-text>"
    assert render(in_column(inside), {"n": 5}, kind="mjml").text == "Pat Lee\nParcels < 2 kg, 5 > 1 & €> 0"


@pytest.mark.parametrize(
    ("container", "child"),
    [
        ("mj-social", '<mj-social-element name="web" href="{{this}}" />'),
        ("mj-navbar", '<mj-navbar-link href="{{this}}">Open</mj-navbar-link>'),
        ("mj-group", '<mj-column><mj-button href="{{this}}">Open</mj-button></mj-column>'),
    ],
)
def test_block_tags_need_no_mj_raw_around_them(container, child):
    def mail(start, end):
        body = in_column(f"<{container}>\n{start}\n{child}\n{end}\n</{container}>")
        return render(body, {"links": LINKS}, kind="mjml")

    bare = mail("{{#each links}}", "{{/each}}")
    assert bare == mail("<mj-raw>{{#each links}}</mj-raw>", "<mj-raw>{{/each}}</mj-raw>")
    assert Page(bare.html).values("href") == LINKS
    assert [bare.text.count(link) for link in LINKS] == [1, 1]


def test_only_fonts_that_the_source_names_are_loaded():
    assert "fonts.googleapis.com" not in render(in_column('<mj-text font-family="Lato">a</mj-text>'), kind="mjml").html


def test_a_double_quote_in_an_attribute_stays_inside_it():
    html = render(in_column("""<mj-text font-family='"Fern Sans", serif'>a</mj-text>"""), kind="mjml").html
    assert any('font-family:"Fern Sans", serif;' in style for style in Page(html).values("style"))


@pytest.mark.parametrize("element", ["mj-section", "mj-wrapper", "mj-hero"])
@pytest.mark.parametrize(("written", "before"), [("{{x}}", ""), ("https://example.com/{{x}}", "https://example.com/")])
def test_a_value_cannot_leave_a_background_url(element, written, before):
    def html(value):
        return render(document(f'<{element} background-url="{written}" />'), {"x": value}, kind="mjml").html

    value = "https://example.com/a');color:red;x:url(\"\\*/}--><![endif]--><b>&quot;"
    page, harmless = Page(html(value)), Page(html("https://example.com/a"))
    assert page.structure == harmless.structure
    assert [unquote(one) for one in page.values("background")] == [before + value]
    for style, usual in zip(page.values("style"), harmless.values("style"), strict=True):
        declarations = tinycss2.parse_blocks_contents(style)
        assert [one.name for one in declarations] == [one.name for one in tinycss2.parse_blocks_contents(usual)]
        for url in (token for one in declarations for token in one.value if token.type == "function"):
            assert [unquote(argument.value) for argument in url.arguments] == [before + value]
    as_outlook_reads_it = Page(html(value).replace("<!--[if mso | IE]>", ""))
    assert [unquote(one) for one in as_outlook_reads_it.values("src")] == [before + value]


@pytest.mark.parametrize("value", ["javascript:alert(1)", "sky.png", "mailto:pat@example.com", ""])
def test_a_background_must_be_the_address_of_an_image(value):
    body = """<p style="background:url('{{x}}')">a</p>"""
    for kind, source in (("mjml", document('<mj-section background-url="{{x}}" />')), ("html", body)):
        (problem,) = problems(source, {"x": value}, kind=kind)
        assert problem.startswith("sample: variables.x must be a URL that starts with https://, http:// or cid:")


@pytest.mark.parametrize(
    "style",
    ["behavior:url({{x}})", "background:{{x}} url(cid:a)", "{{#if x}}background:url({{/if}}{{x}})"],
)
def test_a_value_stays_out_of_the_rest_of_a_style(style):
    found = problems(f'<p style="{style}">a</p>', None, declare(x="string"), kind="html")
    assert found == ["body, line 1: {{x}} cannot stand in the style attribute"]


def test_inline_styles_keep_blocks_and_unclosed_html_in_place():
    head = '<mj-style inline="inline">ul > li + li, p { color: red; margin: 0 !important }</mj-style>'
    inside = '<mj-text><ul><li>a<li>b</ul><p style="{{#if x}}color:blue;margin:1px{{/if}}">c</mj-text>'
    html = render(in_column(inside, head), {"x": True}, kind="mjml").html
    assert (
        '<li>a<li style="color:red;margin:0">b</ul><p style="color:red;color:blue;margin:1px;margin:0">c</div>' in html
    )


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (document("\n<mj-container />"), "<mj-container> is not an MJML element"),
        (document("\n<mj-section><mj-image src='cid:a'></mj-section>"), "<mj-image> of line 2 is still open"),
        (in_column("\n<mj-text>a<b </mj-text>"), "<mj-text> of line 2 is still open"),
        (document("\n<!-- <mj-section />"), "never finished"),
        (document("<mj-section\n{{#if x}} padding='0' {{/if}} />"), "inside an attribute's quotes"),
        (document("\n<mj-include path='{{x}}' />"), "needs a path"),
        (in_column("\n<mj-text color='{{x}}' />"), "cannot stand in the style attribute"),
        (document("", "\n<mj-style>a { color: {{x}} }</mj-style>"), "style sheet"),
        (document("", "\n<mj-style inline='inline'>a { color: {{x}} }</mj-style>"), "style sheet"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_compiled_is_refused_with_its_line(body, complaint):
    problem = compiled(body, variables=declare(x="string")).problems[0]
    assert (problem.line, complaint in problem.message) == (2, True), problem


def selecting(path, name="title", value="a"):
    attribute = f'<mj-html-attribute name="{name}">{value}</mj-html-attribute>'
    return f'<mj-html-attributes>\n<mj-selector path="{path}">{attribute}</mj-selector></mj-html-attributes>'


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (in_column("\n  Hello"), "put it in <mj-text> or <mj-raw>"),
        (document("\n<div><mj-section /></div>"), "cannot stand directly inside <mj-body>"),
        (in_column("<mj-image src='cid:a'>\nHello</mj-image>"), "cannot stand directly inside <mj-image>"),
        (document("") + "\nHello", "outside <mjml>"),
        (in_column("<mj-text>\n<mj-button>Pay</mj-button></mj-text>"), "<mj-button> cannot stand inside <mj-text>"),
        (in_column("<mj-carousel>\n<mj-raw>a</mj-raw></mj-carousel>"), "<mj-raw> cannot stand inside <mj-carousel>"),
        (in_column("\n<mj-style>a {}</mj-style>"), "<mj-style> cannot stand inside <mj-column>"),
        (document("", "\n<mj-text>a</mj-text>"), "<mj-text> cannot stand inside <mj-head>"),
        (document("", "<mj-attributes>\n<mj-text>a</mj-text></mj-attributes>"), "must be empty"),
        ("<mjml><mj-body />\n<mj-body /></mjml>", "only one <mj-body>"),
        ("<mjml><mj-body />\n<mj-raw>a</mj-raw></mjml>", 'needs position="file-start"'),
        ("\n<mjml></mjml>", "needs an <mj-body>"),
        (document("", "{{#if x}}\n<mj-title>a</mj-title>{{/if}}"), "<mj-title> always applies"),
        (document("<mj-section>\n<mj-column width='{{x}}' /></mj-section>"), "does not copy into the mail"),
        (document("", "<mj-style inline='inline'>\na:eq(1) { color: red }</mj-style>"), "not a CSS selector"),
        (document("", "<mj-style inline='inline'>\na { color: var(--ink) }</mj-style>"), "uses var()"),
        (document("", "<mj-style inline='inline'>\na { b: " + "(" * 5000 + "</mj-style>"), "cannot be made inline"),
        (document("", selecting("a >")), "not a CSS selector"),
        (document("", selecting("a " * 249)), "not a CSS selector"),
        (document("", selecting("a", name="a b")), "needs the name of an attribute"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_would_be_lost_stops_an_activation_but_not_a_send(body, complaint):
    found = compiled(body, variables=declare(x="string"))
    assert found.problems == []
    assert (found.defects[0].line, complaint in found.defects[0].message) == (2, True), found.defects


@pytest.mark.parametrize("html", ["<div>" * 300, "<br>" * 2501], ids=["deep", "wide"])
def test_the_html_that_selectors_search_is_limited(html):
    body = in_column(f"<mj-text>{html}</mj-text>", selecting("a ~ br"))
    assert [str(problem) for problem in compiled(body).problems] == [
        "body: has selectors, so its HTML may be nested 256 deep, with 2500 elements side by side"
    ]


def test_an_active_version_keeps_the_words_and_buttons_that_mjml_would_drop():
    inside = 'One <mj-text>two <mj-button href="https://example.com/reset">Reset</mj-button> three</mj-text>'
    rendered, _ = compiled(in_column(inside)).render(Layout(PLAIN_BRAND), {}, Reader("en", "en"), None)
    assert rendered.text.split() == ["One", "two", "Reset", "(https://example.com/reset)", "three"]


def test_html_attributes_follow_the_rules_for_values():
    body = in_column('<mj-button href="#">Pay</mj-button>', selecting("a", "onclick", "{{x}}"))
    (problem,) = compiled(body, variables=declare(x="string")).problems
    assert str(problem) == "body, line 2: {{x}} cannot stand in the onclick attribute"


def include(path, more=""):
    return f'<mj-include path="{path}" {more}/>'


@pytest.mark.parametrize(
    ("included", "problem"),
    [
        ("\n<mj-text>{{nmae}}</mj-text>", "./parts/a.mjml, line 2: {{nmae}} is not"),
        ("\n<mj-text>a", "./parts/a.mjml, line 2: <mj-text> is never closed"),
        ("\n</mj-body>", "./parts/a.mjml, line 2: </mj-body> closes nothing here"),
        ("\n<mj-button href='pay'>a</mj-button>", "./parts/a.mjml, line 2: the link pay must start with https://"),
        ("\n" + include("b.mjml"), "./parts/a.mjml, line 2: <mj-include> names ./parts/b.mjml, and there is no such"),
        ("\n" + include("../parts/a.mjml"), "./parts/a.mjml, line 2: ./parts/a.mjml would include itself"),
        ("\n" + include("../big", "type='html'") * 6, "./parts/a.mjml, line 2: makes the source, with its includes,"),
        (include("../many") * 50, "body: may hold 2000 MJML elements"),
        (include("../0"), "./8, line 1: includes may be nested at most 10 deep"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_problem_in_an_included_file_names_that_file(included, problem):
    files = {"./parts/a.mjml": included, "./big": "a" * 100_000, "./many": "<mj-spacer />" * 50}
    files |= {f"./{number}": include(number + 1) for number in range(12)}
    found = compiled(document(include("parts/a.mjml")), partials=files)
    (only,) = found.problems + found.defects
    assert str(only).startswith(problem)


def test_an_included_file_sees_the_entry_of_the_loop_around_it():
    files = {"./row.mjml": '<mjml lang="en"><mj-body><mj-button href="{{this}}">Open</mj-button></mj-body></mjml>'}
    body = in_column("{{#each links}}" + include("row.mjml") + "{{/each}}")
    assert Page(render(body, {"links": LINKS}, kind="mjml", partials=files).html).values("href") == LINKS


def test_the_head_of_a_file_that_is_included_first_does_not_hide_the_template_s_own():
    files = {"./head.mjml": "<mjml><mj-head><mj-preview>Shared</mj-preview></mj-head></mjml>"}
    body = f"<mjml>{include('head.mjml')}<mj-head><mj-title>Own</mj-title></mj-head><mj-body /></mjml>"
    html = render(body, kind="mjml", partials=files).html
    assert "<title>Own</title>" in html
    assert ">Shared</div>" in html
