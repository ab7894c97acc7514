"""Which rendering is short enough for the event loop.

The estimates are in microseconds, measured on the slowest input of each kind. They depend on the text alone, so the
same command always takes the same path.
"""

from postroom_core.templates.definition import TemplateKind, TemplateSource

INLINE_MICROSECONDS = 20_000
# A version is compiled once for each brand and configuration, not for each mail.
INLINE_COMPILE_MICROSECONDS = 100_000
# A template's cost depends on its values, so its expansion is simply tried with these lower limits.
INLINE_OUTPUT_LENGTH = 300_000
INLINE_LIST_VALUES = 300

# After each `[` the parser searches ahead for the end of a link, at every level of nesting.
_MARKDOWN_WEIGHTS = {"[": 50, "\n": 30} | dict.fromkeys("*_~`", 25) | dict.fromkeys("!#$%&+-:<=>@\\]^{}", 4)


def markdown_cost(source: str) -> int:
    cost = len(source) // 3 + sum(source.count(character) * weight for character, weight in _MARKDOWN_WEIGHTS.items())
    cost += source.count("\r") * _MARKDOWN_WEIGHTS["\n"]
    if "|" in source and cost <= INLINE_COMPILE_MICROSECONDS:
        # Short rows of a table are filled up with empty cells.
        lines = source.splitlines()
        cost += 20 * len(lines) * max(line.count("|") for line in lines)
    if "]:" in source:
        # One long link definition can be used any number of times.
        cost += source.count("[") * len(source) // 20
    return cost


def html_cost(html: str) -> int:
    return len(html) // 10 + 6 * html.count("<") + 2 * html.count("=") + html.count("&")


def compile_cost(content: TemplateSource) -> int:
    sources = (content.body, content.text or "")
    tags = sum(source.count("{{") for source in sources)
    if content.kind is TemplateKind.MARKDOWN:
        return 60 * tags + 2 * markdown_cost(content.body)
    # An MJML element becomes about a dozen HTML tags.
    elements = content.body.count("<mj-") if content.kind is TemplateKind.MJML else 0
    return 60 * tags + 500 * elements + 4 * html_cost(content.body)
