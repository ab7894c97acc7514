"""Links and images that could not work in a mail."""

import pytest

from postroom_core.mime.plain_text import plain_text
from postroom_core.templates.compiler import CompiledSource
from postroom_core.templates.language.values import Reader
from postroom_core.templates.layout.brand import PLAIN_BRAND
from postroom_core.templates.layout.markdown import markdown_html
from postroom_core.templates.layout.page import Layout
from postroom_core.templates.models import TemplateSource
from tests.shared.templates.rendering import Page, declare, problems

VARIABLES = declare(x="string", url="url", n="number")
LAYOUT = Layout(PLAIN_BRAND)


def mjml(inside):
    return f"<mjml><mj-body>\n<mj-section><mj-column>\n{inside}</mj-column></mj-section></mj-body></mjml>"


# In each, the address is on line 3.
LINKS = [
    ("markdown", "Hello\n\n[Pay](ADDRESS){.button}"),
    ("markdown", "{{#if x}}\n- a\n  [Pay](ADDRESS)\n{{/if}}"),
    ("markdown", "|a|\n|-|\n|[Pay](ADDRESS)|"),
    ("html", '<p>\n<A title="a"\nHREF="ADDRESS">Pay</a>'),
    ("html", '\n<!--[if mso]>\n<v:roundrect href="ADDRESS"><![endif]-->'),
    ("mjml", mjml('<mj-button href="ADDRESS">Pay</mj-button>')),
    ("mjml", mjml('<mj-text><a href="ADDRESS">Pay</a></mj-text>')),
    ("mjml", mjml('<mj-navbar><mj-navbar-link href="ADDRESS">Pay</mj-navbar-link></mj-navbar>')),
]
IMAGES = [
    ("markdown", "a\nb\n![Sky](ADDRESS)"),
    ("html", '\n\n<img src="ADDRESS">'),
    ("html", '\n\n<img src="cid:a" srcset="cid:a 1x, ADDRESS 2x">'),
    ("html", '\n\n<td background="ADDRESS">'),
    ("html", """\n\n<td style="background: red url('ADDRESS')">"""),
    ("html", "<style>\ntd {\nbackground-image: url(ADDRESS) }</style>"),
    ("mjml", mjml('<mj-image src="ADDRESS" />')),
    ("mjml", mjml('<mj-hero background-url="ADDRESS" />')),
    ("mjml", mjml('<mj-social><mj-social-element src="ADDRESS" /></mj-social>')),
    ("mjml", mjml('<mj-carousel><mj-carousel-image src="ADDRESS" /></mj-carousel>')),
]


def lines_with_problems(places, address):
    found = [problems(body.replace("ADDRESS", address), None, VARIABLES, kind=kind) for kind, body in places]
    return [[problem.partition(":")[0] for problem in one] for one in found]


@pytest.mark.parametrize(
    "address",
    [
        *("www.example.com/pay", "", "/pay", "pay.html", "//example.com/pay", "example.com:8080/pay", "?a=1"),
        *("pat@example.com", "https://", "https:/example.com", "https://https://example.com", "mailto:"),
        *("javascript:pay()", "file:///home/pat/a.pdf", "example.com/{{x}}", "{{#if x}}{{url}}{{/if}}"),
        "{{#if x}}https://example.com/{{else}}example.com{{/if}}",
    ],
)
def test_a_dead_link_is_refused_with_its_line(address):
    assert lines_with_problems(LINKS, address) == [["body, line 3"]] * len(LINKS)


@pytest.mark.parametrize(
    "address",
    [
        *("HTTPS://example.com", "http://localhost:8000/a?b=1&amp;c=2", "https://bücher.example/ü", "#", "#top"),
        *("mailto:pat@example.com", "mailto:?subject=Hi", "tel:+15550100", "sms:5550100", "cid:terms"),
        *("shop://orders/1", "com.example.shop:/orders", "{{url}}", "{{url}}/pay", "https://{{x}}.example.com/"),
        "{{#if x}}{{url}}{{else}}https://example.com/{{/if}}",
        "{{#plural n}}{{one}}https://example.com/a{{other}}https://example.com/b{{/plural}}",
    ],
)
def test_a_link_that_can_work_is_accepted(address):
    assert lines_with_problems(LINKS, address) == [[]] * len(LINKS)


@pytest.mark.parametrize("address", ["sky.png", "/images/sky.png", "#", "mailto:pat@example.com", "https://"])
def test_a_dead_image_is_refused_with_its_line(address):
    assert lines_with_problems(IMAGES, address) == [["body, line 3"]] * len(IMAGES)


@pytest.mark.parametrize("address", ["https://example.com/a,b.png", "cid:sky", "data:image/png;base64,AAAA"])
def test_an_image_that_can_work_is_accepted(address):
    assert lines_with_problems(IMAGES, address) == [[]] * len(IMAGES)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("[Pay](www.example.com/pay){.button}", "the link www.example.com/pay must start with https://"),
        ("[Pay](){.button}", "this link has no address"),
        ("[Ask](pat@example.com)", "the link pat@example.com must start with mailto:"),
        ("[Pay](https://example.com/a b)", "has a link that would show as text"),
        ("[Pay][undefined]{.button}", "has a link that would show as text"),
    ],
)
def test_the_message_says_what_to_write(body, problem):
    (found,) = problems(body)
    assert found.startswith(f"body, line 1: {problem}")


def test_an_example_in_code_is_not_a_link():
    assert problems("`[Pay](www.example.com)`\n\n```\n[Pay](){.button}\n```") == []


def test_a_version_that_is_already_active_still_sends():
    compiled = CompiledSource(TemplateSource(subject="Hello", body="[Pay](www.example.com/pay){.button}"))
    rendered, reasons = compiled.render(LAYOUT, {}, Reader("en", "en"), None)
    assert (len(compiled.defects), compiled.problems, reasons) == (1, [], [])
    assert rendered.text == "Pay (www.example.com/pay)"


def test_markdown_without_a_template_is_sent_with_its_dead_links_as_text():
    source = "[**Pay**](www.example.com/pay){.button} [Help]() ![Sky](sky.png) [Shop](https://example.com/)"
    html = markdown_html(source, {"a": ""})
    assert (Page(html).values("href"), Page(html).values("src")) == (["https://example.com/"], [])
    assert plain_text(html) == "Pay (www.example.com/pay) Help Sky Shop (https://example.com/)"
