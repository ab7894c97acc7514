import pytest

from postroom_core.email.content import ContentSealer
from postroom_core.runtime.worker import JOBS
from postroom_core.templates import compiler, untemplated
from tests.shared.templates.rendering import declare, problems
from tests.support import costly
from tests.support.harness import mail

BODIES = {
    "markdown": "# Hello {{name}}\n\n{{#each lines}}\n- {{this}}\n{{/each}}\n\n[Pay](https://example.com/{{name}}){.button}",
    "html": "<p>Hello {{name}}</p>{{#each lines}}<a href='https://example.com/{{this}}'>{{this}}</a>{{/each}}",
    "mjml": "<mjml><mj-body><mj-section><mj-column><mj-text>{{name}}{{#each lines}} {{this}}{{/each}}</mj-text>"
    "</mj-column></mj-section></mj-body></mjml>",
}


async def test_a_worker_renders_what_the_event_loop_would(harness, monkeypatch):
    variables = declare(name="string", lines={"type": "list", "items": "number"})
    templates = [
        {"name": kind, "kind": kind, "subject": "For {{name}}", "body": body, "variables": variables}
        for kind, body in BODIES.items()
    ]
    commands = [
        *({"to": "pat@example.com", "template": kind, "variables": {"name": "Zoë", "lines": [1.5]}} for kind in BODIES),
        mail(text=None, markdown="It **works**."),
        mail(text=None, html="<p>It <b>works</b>.</p>"),
        {"to": "pat@example.com", "template": "html", "variables": {"name": "Zoë", "lines": ["no number"]}},
    ]

    async def rendered(label):
        # A change of the configuration drops what has been compiled and rendered.
        await harness.configure(templates=templates, brands=[{"name": "unused", "label": label}])
        jobs = JOBS.labels("done")._value.get()
        *stored, refused = await harness.submit(commands)
        sealed = dict(await harness.sql("SELECT message_id, sealed FROM email_content"))
        ids = [int(result.message_id) for result in stored]
        contents = [ContentSealer(harness.runtime.keyring).open(sealed[id], id) for id in ids]
        found = [(one.subject, one.text, one.html) for one in contents], refused.reasons
        return found, JOBS.labels("done")._value.get() - jobs

    inline, jobs = await rendered("One")
    assert jobs == 0
    monkeypatch.setattr(compiler, "INLINE_COMPILE_MICROSECONDS", 0)
    monkeypatch.setattr(compiler, "INLINE_OUTPUT_LENGTH", 0)
    monkeypatch.setattr(untemplated, "INLINE_MICROSECONDS", 0)
    offloaded, jobs = await rendered("Two")
    assert jobs == len(templates) + len(commands)
    assert offloaded == inline


async def test_a_list_too_long_for_the_event_loop_is_held_to_the_usual_limit(harness):
    variables = declare(lines={"type": "list", "items": "number"})
    await harness.configure(
        templates=[{"name": "t", "subject": "Hi", "body": "{{#each lines}}{{this}} {{/each}}", "variables": variables}]
    )
    commands = [{"to": "pat@example.com", "template": "t", "variables": {"lines": [1] * n}} for n in (20_000, 20_001)]
    within, over = await harness.submit(commands)
    assert (within.status, [reason.code for reason in over.reasons]) == ("QUEUED", ["too_large"])


@pytest.mark.usefixtures("short_render_limit")
def test_a_template_that_is_too_slow_cannot_be_activated():
    assert problems(costly.BRACKETS) == ["body: takes more than 0.1 seconds to render; make it shorter or simpler"]
