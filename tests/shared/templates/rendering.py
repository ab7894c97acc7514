"""Renders a template with no database, and reads HTML with a parser that is not the product's."""

from html.parser import HTMLParser

from postroom_core.templates.models import Template, TemplateContext, TemplateSource
from postroom_core.templates.review import review


def declare(**types):
    """`declare(a="url", b={"type": "list", "items": "string"})`"""
    return [{"name": name} | ({"type": kind} if isinstance(kind, str) else kind) for name, kind in types.items()]


def try_out(body, given=None, variables=None, reader="", **fields):
    """Unless `variables` says otherwise, each of `given` is declared by its Python type."""
    if variables is None:
        kinds = {list: "list", dict: "record", bool: "boolean", int: "number"}
        variables = declare(**{name: kinds.get(type(value), "string") for name, value in (given or {}).items()})
    content = TemplateSource(**{"subject": "Hello", "body": body, "variables": variables} | fields)
    return review(Template(name="t"), content, TemplateContext({}, {}), given, reader)


def render(*arguments, **fields):
    found = try_out(*arguments, **fields)
    assert found.problems == []
    return found.rendered


def problems(*arguments, **fields):
    return [str(problem) for problem in try_out(*arguments, **fields).problems]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.structure = []
        """Tags, the names of their attributes, and comments."""
        self.elements = []
        self.text = ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.structure.append((tag, *(name for name, _ in attributes)))
        self.elements.append((tag, dict(attributes)))

    def handle_endtag(self, tag):
        self.structure.append((f"/{tag}",))

    def handle_comment(self, _):
        self.structure.append(("comment",))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]


def card(rendered):
    """What the Markdown became, inside the layout."""
    inside = rendered.html.split('class="card"')[1].split(">\n", 1)[1]
    return Page(inside.rpartition('\n</td></tr>\n<tr><td class="side"')[0])


def outline(rendered):
    return " ".join(entry[0] for entry in card(rendered).structure)
