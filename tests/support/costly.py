"""Valid input that is costly to take in. The tests check its results, and `make bench` its time and memory."""

import json

from postroom.commands import MAX_BODY_BYTES
from postroom_core.templates.language.program import MAX_OUTPUT_LENGTH
from postroom_core.templates.models import MAX_SOURCE_LENGTH
from tests.support.harness import mail


def filled(unit, length):
    return unit * (length // len(unit))


_ROW = '<tr><td style="padding:12px 24px;font-family:Helvetica,Arial,sans-serif;color:#1f2933">%s</td></tr>\n'
_NAME = {"name": "name"}

# One emoji makes Python keep every character of the text in four bytes.
EMOJI_TEMPLATE = {
    "name": "newsletter",
    "kind": "html",
    "subject": "News",
    "body": f"<p>Hello {{{{name}}}} 🎉</p><table>{filled(_ROW % 'Parcels come back after a week.', 95_000)}</table>",
    "variables": [_NAME],
}
LIST_TEMPLATE = {
    "name": "statement",
    "kind": "html",
    "subject": "Your statement",
    "body": "<p>Hello {{name}}</p><table>{{#each lines}}" + filled(_ROW % "A line.", 26_000) + "{{/each}}</table>",
    "variables": [_NAME, {"name": "lines", "type": "list"}],
}
TEMPLATES = [EMOJI_TEMPLATE, LIST_TEMPLATE]

BRACKETS = filled("![", MAX_SOURCE_LENGTH)
LONG_MARKDOWN = filled(
    "Your **order** has [left](https://example.com/o) us, and comes on *Friday*.\n\n", MAX_SOURCE_LENGTH
)
LONG_HTML = filled('<p>Your <b>order</b> has <a href="https://example.com/o">left</a> us.</p>\n', MAX_OUTPUT_LENGTH)


def newsletters(count):
    return [{"to": f"n{n}@example.com", "template": "newsletter", "variables": {"name": f"N{n}"}} for n in range(count)]


def statements(count):
    """Each renders 1.3 million characters."""
    return [
        {"to": f"n{n}@example.com", "template": "statement", "variables": {"name": f"N{n}", "lines": [1] * 50}}
        for n in range(count)
    ]


def _with_variables(values):
    command = json.dumps(mail(idempotency_key="costly", variables={"values": None}))
    return command.replace("null", f"[{values}0]").encode()


def unknown_fields(count=800_000):
    return json.dumps(mail(idempotency_key="costly") | {f"{n:x}": 0 for n in range(count)}).encode()


def decimals(size=MAX_BODY_BYTES - 1000):
    return _with_variables(filled("1.5,", size))


def empty_objects(size=10_000_000):
    return _with_variables(filled("{},", size))


def array_of(command, size=MAX_BODY_BYTES - 1000):
    """As many copies of one encoded command as fit."""
    return b"[%b]" % b",".join([command] * min(1000, size // (len(command) + 1)))


def empty_events(size=5_000_000, last=0):
    return b"[%b%d]" % (filled(b"{},", size), last)
