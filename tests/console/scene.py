"""A Postroom in which every page has something to show, and every free text is the same given words."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from postroom.access.callers import Caller, Permission
from postroom.intake.intake import Intake, receive
from postroom.notifications.intake import NotificationKind
from postroom.operations import suppressions, templates
from postroom.templates.definition import Content
from postroom_dispatcher.channels.notifications.all_channels import notification_channels
from tests.console.fixtures import dispatch
from tests.support.feedback import work_off
from tests.support.office import mail

TOMORROW = (datetime.now(UTC) + timedelta(1)).isoformat()
EVERYONE = Caller("test", "test", frozenset(Permission))


async def notify(runtime, **fields):
    command = {"topic": "news", "title": "Hello", "body": "Hi"} | fields
    (result,) = await Intake(runtime, NotificationKind(runtime)).submit(
        receive(json.dumps(command).encode(), "app").commands
    )
    assert result.status == "QUEUED", result
    for channel in notification_channels(runtime):
        await work_off(runtime, channel)
    return result.message_id


async def park(office, **fields):
    await office.sql("ALTER TABLE email_message ADD CONSTRAINT fault CHECK (false) NOT VALID")
    assert (await office.submit(mail(**fields))).reasons[0].code == "parked"
    await office.sql("ALTER TABLE email_message DROP CONSTRAINT fault")


async def set_scene(feedback, words):
    office, runtime = feedback.office, feedback.runtime
    link = {"label": words, "url": "https://example.com/"}
    await office.configure(
        brands=[{"name": "shop", "label": words, "default": True, "postal_address": words, "social_links": [link]}],
        templates=[{"name": "hello", "label": words, "owner": words, "subject": words, "body": words}],
        topics=[{"name": "news", "label": words, "default_channels": ["email", "in_app"]}],
    )
    variables = [{"name": "result", "classification": "phi", "description": words}]
    draft = Content(subject=f"{words}!", body=f"{words} {{{{result}}}}", variables=variables, sample={"result": words})
    await templates.save_draft(runtime, replace(EVERYONE, actor=words), "hello", draft)
    await suppressions.add(runtime, EVERYONE, "pat@example.com", source=words, note=words, scope="MARKETING")

    about = {"idempotency_key": words, "source": words, "linked_record": {"table": "orders", "id": words}}
    file = {"filename": words.replace("/", ""), "content_type": "text/plain", "content": "aGk="}
    office.sink.script("END", f"554 5.6.0 {words}")
    await office.submit(mail(subject=words, text=words, html=words, attachments=[file], **about), producer=words)
    await dispatch(runtime)
    await office.submit(mail(subject=words, send_after=TOMORROW))
    await office.submit({"to": "pat@example.com", "template": words} | about, producer=f"{words} ")
    await park(office, idempotency_key=words)
    bounced = await feedback.sent("postmark", to="kim@example.com", subject=words)
    await feedback.report("postmark", replace(bounced, words=words), "hard")
    await notify(runtime, recipients=[{"user_id": words.replace("/", ""), "email": "pat@example.com"}], **about)


async def crawl(operator):
    """Every page that links lead to."""
    waiting, pages = ["/"], {}
    for path in waiting:
        if path not in pages:
            pages[path] = page = await operator.open(path)
            links = (link.partition("#")[0] for link in page.links if link.startswith("/"))
            waiting += [link for link in links if not link.startswith("/audit?")]
    return pages
