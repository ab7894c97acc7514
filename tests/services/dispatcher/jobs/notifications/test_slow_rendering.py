import pytest

from postroom.notifications import MAX_BODY_LENGTH
from postroom_core.intake.handler import GROUP_RENDERED_BYTES
from postroom_core.templates import compiler
from tests.support import costly


async def test_a_fan_out_stores_its_mail_in_groups_bounded_by_rendered_bytes(notifier, group_sizes):
    await notifier.topic("email", "in_app", templates={"email": "statement"}, sections={"templates": costly.TEMPLATES})
    users = [{"user_id": f"u{n}", "email": f"u{n}@example.com"} for n in range(15)]
    await notifier.submit(recipients=users, payload={"name": "N", "lines": [1] * 50})
    await notifier.dispatch("fan_out")
    assert (
        sum(group_sizes) == await notifier.count("email_message") == await notifier.count("notification_message") == 15
    )
    assert max(group_sizes) <= GROUP_RENDERED_BYTES // 1_300_000 + 1


@pytest.mark.usefixtures("short_render_limit")
async def test_a_body_that_takes_too_long_is_a_render_error(notifier):
    await notifier.topic("in_app")
    why = await notifier.why(await notifier.notify(body=costly.BRACKETS[:MAX_BODY_LENGTH]), "in_app")
    assert why["decision"] == "render_error"
    assert "takes more than 0.1 seconds to render" in why["explanation"]


async def test_a_digest_that_needs_a_worker_holds_its_own_users_items(notifier, monkeypatch):
    monkeypatch.setattr(compiler, "INLINE_OUTPUT_LENGTH", 0)
    summary = {
        "name": "summary",
        "subject": "News",
        "body": "{{#each items}}{{title}};{{/each}}",
        "variables": [{"name": "items", "type": "list"}],
    }
    await notifier.topic(
        "email", digest="daily", digest_templates={"email": "summary"}, sections={"templates": [summary]}
    )
    for user, title in [("pat", "One"), ("pat", "Two"), ("sam", "Three"), ("sam", "Four")]:
        await notifier.notify(recipients=[{"user_id": user, "email": f"{user}@example.com"}], title=title)
    await notifier.pass_time()
    listed = {one.recipients[0]: set(one.text.split("\n")[0].split(";")) - {""} for one in notifier.sink.received}
    assert listed == {"pat@example.com": {"One", "Two"}, "sam@example.com": {"Three", "Four"}}
