from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from postroom_core.mime.html_tokenizer import VOID_ELEMENTS
from postroom_core.templates.compiler import CompiledSource
from postroom_core.templates.language.syntax import PLACEHOLDER_START
from postroom_core.templates.language.values import Reader
from postroom_core.templates.layout.brand import PLAIN_BRAND
from postroom_core.templates.layout.page import Layout
from postroom_core.templates.models import TemplateSource
from tests.shared.templates.rendering import Page, card, declare, try_out

TAGS = ["{{x}}", "{{x|y}}", "{{u}}", "{{this}}", "{{#if on}}", "{{#if off}}", "{{#each l}}", "{{else}}", "{{/if}}"]
TAGS += ["{{/each}}", "{{", "}}", "\\"]
MARKDOWN = ["\n", "\n\n", " ", "    ", "a", "- ", "1. ", "> ", "# ", "|", "|a|b|\n|-|-|\n", "**", "_", "`", "```\n"]
MARKDOWN += ["[", "](", ")", "![", "]: ", "{.button}", "https://example.com/", "---", "<", ">", "&#xfdd0;", "&#64977;"]
HTML = ["<p>", "</p>", "<a href=", "<img alt=", '"', "'", ">", "<", "/", " ", "a", "<!--", "-->", "<style>", "</style>"]
HTML += ["<!--[if mso]>", "<![endif]-->", "<ol><li>", "</ol>", "</body>", "&", "&#xfdd0;v9&#xfdd1;", "<title>", "\n"]
MJML = ["<mj-section>", "</mj-section>", "<mj-text>a</mj-text>", "<mj-image src='{{u}}' />", "<mj-raw>", "</mj-raw>"]
MJML += ["<mj-column width='0'></mj-column>", "<mj-text padding='{{x}}' />", "é", "<", "<!--", "&", "<mj-group />"]
PIECES = {"markdown": MARKDOWN, "html": HTML, "mjml": MJML}

VARIABLES = declare(x="string", u="url", on="boolean", off="boolean", l={"type": "list", "items": "string"})
values = st.lists(st.sampled_from([*TAGS, *MARKDOWN, *HTML, "\r", "\u2028"]) | st.text(min_size=1), min_size=1).map(
    "".join
)


def variables_with(value):
    return {"x": value, "u": "https://example.com/", "on": True, "off": False, "l": [value, value]}


def sources(kind):
    """Mostly with their blocks closed, as few would compile otherwise."""
    piece = st.sampled_from([*PIECES[kind], *PIECES[kind], *TAGS[:3]])
    openers = st.sampled_from(["#if on", "#if off", "#each l"])

    def blocks(inner):
        return st.builds(
            lambda opener, gap, *parts: (
                f"{parts[0]}{gap}{{{{{opener}}}}}{gap}{parts[1]}{gap}{{{{/{opener[1:].split()[0]}}}}}{gap}{parts[2]}"
            ),
            *(openers, st.sampled_from(["", "\n"]), inner, inner | st.tuples(inner, inner).map("{{else}}".join), inner),
        )

    wild = st.lists(piece | st.sampled_from(TAGS) | st.text(max_size=3), max_size=20).map("".join)
    body = st.recursive(st.lists(piece, max_size=6).map("".join), blocks, max_leaves=8) | wild
    return body.map("<mjml><mj-body>{}</mj-body></mjml>".format) if kind == "mjml" else body


def check_source(kind, body):
    """It is refused with problems, or else a value cannot change its structure."""
    with suppress(ValidationError):
        plain = try_out(body, variables_with("word"), VARIABLES, kind=kind)
        if plain.problems:
            return
        assert PLACEHOLDER_START not in plain.rendered.html + plain.rendered.text
        hostile = try_out(body, variables_with("x\"' y=z><b>--></style>\n\n- **a** |"), VARIABLES, kind=kind)
        if hostile.rendered:
            assert Page(hostile.rendered.html).structure == Page(plain.rendered.html).structure
        if kind == "markdown":
            opened = []
            for name, *_ in card(plain.rendered).structure:
                if name.startswith("/"):
                    assert opened.pop() == name[1:]
                elif name not in VOID_ELEMENTS:
                    opened.append(name)
            assert opened == []


@pytest.mark.parametrize("kind", PIECES)
@settings(max_examples=120)
@given(st.data())
def test_no_source_crashes_the_compiler(kind, data):
    check_source(kind, data.draw(sources(kind)))


EVERYWHERE = {
    "markdown": '# {{x}}\n\n{{x}} **{{x}}** `{{x}}` [{{x}}](https://example.com/{{x}}?q={{x}} "{{x}}"){.button}\n\n'
    "![{{x}}]({{u}}{{x}})\n\n{{#each l}}\n- {{this}}\n{{/each}}\n\n|a|\n|-|\n|{{x}}|\n\n```\n{{x}}\n```",
    "html": "<title>{{x}}</title><a title='{{x}}' href=\"https://example.com/{{x}}\">{{x}}</a>"
    "<!--[if mso]><p>{{x}}</p><![endif]-->",
    "mjml": '<mjml><mj-body><mj-section><mj-column><mj-text>{{x}}</mj-text><mj-image alt="{{x}}" src="{{u}}{{x}}" />'
    '<mj-button href="{{u}}{{x}}">{{x}}</mj-button></mj-column></mj-section></mj-body></mjml>',
}
LAYOUT = Layout(PLAIN_BRAND)
COMPILED = {
    kind: CompiledSource(
        TemplateSource(kind=kind, subject="A {{x}}", preheader="{{x}}", body=body, variables=VARIABLES),
    )
    for kind, body in EVERYWHERE.items()
}


@pytest.mark.parametrize("kind", EVERYWHERE)
@given(values)
def test_no_value_changes_a_mails_structure(kind, value):
    compiled = COMPILED[kind]
    (plain, _), (mail, reasons) = (
        compiled.render(LAYOUT, variables_with(one), Reader("", ""), None) for one in ("word", value)
    )
    assert (compiled.problems, reasons) == ([], [])
    page, plain_page = Page(mail.html), Page(plain.html)
    assert page.structure == plain_page.structure
    assert page.text == plain_page.text.replace("word", value)
    assert value.strip("\n") in mail.text
    assert len(mail.subject.splitlines()) == 1
    for url in map(urlsplit, page.values("href") + page.values("src")):
        assert (url.netloc, url.path.count("/"), url.fragment, "&" in url.query) == ("example.com", 1, "", False)
