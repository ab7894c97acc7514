import base64
import re

import pytest

from postroom.enums import Category
from postroom.notifications import User
from postroom_core.notifications.directory import merge_users
from postroom_core.notifications.ownership import DirectoryWriter
from postroom_core.notifications.preferences import get_preferences
from postroom_core.notifications.unsubscribe_page import record_received_topics
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions.lasting_keys import rekey_lasting_keys
from postroom_core.suppressions.unsubscribe import Link, UnsubscribeLinks
from postroom_dispatcher.channels.email.channel import EmailChannel
from postroom_inbox_processor.processor import Job, Processor
from postroom_webhooks import preference_page
from tests.support.feedback import BRAND, work_off
from tests.support.harness import mail
from tests.support.mails import raw_headers
from tests.support.suppressions import add_suppression

ONE_CLICK = {"List-Unsubscribe": "One-Click"}
NO_MARKETING = ("pat@example.com", "MARKETING", "UNSUBSCRIBE")
NO_NOTIFICATIONS = ("pat@example.com", "NOTIFICATION", "UNSUBSCRIBE")
BODIES = {
    "markdown": "Hello",
    "html": "<html><body><p>Hello</p></body></html>",
    "mjml": "<mjml><mj-body><mj-section><mj-column><mj-text>Hello</mj-text></mj-column></mj-section></mj-body></mjml>",
}
TOPICS = [
    {"name": "comments", "label": "Comments <b>& replies", "default_channels": ["in_app", "email"]},
    {"name": "approvals", "default_channels": ["email"], "mandatory": True},
    {"name": "sign_ins", "default_channels": ["email"], "category": "SECURITY"},
]


async def add_topics(feedback):
    await feedback.harness.configure(topics=TOPICS)
    async with feedback.runtime.database.transaction() as connection:
        await merge_users(connection, "default", [User(user_id="u1", email="Pat@example.com")], DirectoryWriter("shop"))
        await record_received_topics(connection, [("u1", topic["name"]) for topic in TOPICS])


async def channels_in_use(feedback, topic):
    async with feedback.runtime.database.autocommit() as connection:
        channels = (await get_preferences(connection, "u1")).topics[topic].channels
    return {name for name, channel in channels.items() if channel.enabled}


async def test_optional_mail_of_every_kind_carries_both_headers_and_the_link(harness, sink):
    templates = [
        {"name": kind, "kind": kind, "category": "NOTIFICATION", "subject": "News", "body": body}
        for kind, body in BODIES.items()
    ]
    await harness.configure(brands=[BRAND], templates=templates)
    commands = [{"to": "pat@example.com", "template": kind} for kind in BODIES]
    for field, body in [("text", "Hello"), ("markdown", "Hello"), ("html", BODIES["html"])]:
        commands.append({"to": "pat@example.com", "subject": "Offer", "category": "MARKETING", field: body})
    await harness.submit([*commands, mail(to="receipt@example.com")])
    await work_off(harness.runtime, EmailChannel(harness.runtime))
    assert len(sink.received) == 7
    for received in sink.received:
        headers = raw_headers(received.data)
        if received.recipients == ["receipt@example.com"]:
            assert "List-Unsubscribe" not in headers
            continue
        assert headers["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
        url = re.fullmatch(r"<(https://mail.example.com/hooks/email/unsubscribe/[\w-]+)>", headers["List-Unsubscribe"])[
            1
        ]
        for part in received.message.walk():
            assert part.is_multipart() or url in part.get_content()

    refused = await harness.submit(mail(category="NOTIFICATION", cc="kim@example.com"))
    await harness.configure(brands=[BRAND | {"postal_address": None}])
    reasons = refused.reasons + (await harness.submit(mail(category="MARKETING"))).reasons
    assert [reason.code for reason in reasons] == ["one_recipient_only", "no_postal_address"]


async def test_a_get_changes_nothing_and_a_post_in_any_encoding_stops_that_category(feedback):
    link = await feedback.link()
    page = await feedback.http.get(link)
    assert (page.status_code, page.headers["referrer-policy"]) == (200, "no-referrer")
    assert "pat@example.com" not in page.text
    assert (await feedback.http.head(link)).status_code == 200
    assert await feedback.entries() == []

    await feedback.harness.sql("DELETE FROM delivery")
    for path, how in [
        (link, {"data": ONE_CLICK}),
        (link + "/", {"files": {"List-Unsubscribe": (None, "One-Click")}}),
        (link, {"content": b"garbled", "headers": {"content-type": "multipart/form-data"}}),
        (link, {}),
    ]:
        await feedback.harness.sql("DELETE FROM suppression")
        assert (await feedback.http.post(path, **how)).status_code == 200
        assert await feedback.suppressed() == set()
        await feedback.process()
        assert await feedback.suppressed() == {NO_MARKETING}
    results = await feedback.harness.submit([mail(category=category) for category in Category])
    assert [result.status for result in results] == ["QUEUED", "QUEUED", "QUEUED", "SUPPRESSED"]


async def test_bad_links_and_forms_change_nothing(feedback, monkeypatch):
    await add_topics(feedback)
    link = await feedback.link()
    for path in (link[:-1], link + "A", link + "=", link[:-9] + link[-8:], link[:25] + "%00", link[:25] + "é"):
        assert (await feedback.http.post(path, data=ONE_CLICK)).status_code == 404
    for value in ("TRANSACTIONAL", "ALL", "approvals:email", "sign_ins:email", "comments:webhook", "\x00"):
        assert (await feedback.http.post(link, data={"turn_off": value})).status_code == 400
    assert (await feedback.http.post(link, data={"x": "x" * 20_000})).status_code == 413
    monkeypatch.setattr(preference_page, "CHANGES_PER_MINUTE", 0)
    assert (await feedback.http.post(link, data=ONE_CLICK)).status_code == 429
    assert await feedback.entries() == []


async def test_the_latest_choice_holds_in_any_order_and_lifts_nothing_else(feedback):
    await add_topics(feedback)
    link = await feedback.link()
    async with feedback.runtime.database.transaction() as connection:
        for reason in ("UNSUBSCRIBE", "COMPLAINT"):
            await add_suppression(connection, "pat@example.com", source="test", reason=reason)
    for action in ("turn_off", "turn_on"):
        for value in ("MARKETING", "comments:email"):
            await feedback.http.post(link, data={action: value})
    for entry in reversed(await feedback.entries()):
        await Processor(feedback.runtime).process([Job(int(entry.id))])
    assert await feedback.suppressed() == {NO_NOTIFICATIONS, ("pat@example.com", "ALL", "COMPLAINT")}
    assert await channels_in_use(feedback, "comments") == {"in_app", "email"}
    assert "These emails are stopped" in (await feedback.http.get(link)).text


async def test_a_token_hides_the_address_cannot_be_altered_and_outlives_its_key(environ, runtime):
    links = UnsubscribeLinks(runtime)
    token = links.url("Pat@Example.com", Category.MARKETING, "shop", 7, "default").rpartition("/")[2]
    assert b"example" not in base64.urlsafe_b64decode(token + "==")
    for at, character in enumerate(token):
        assert await links.read(token[:at] + ("A" if character != "A" else "B") + token[at + 1 :]) is None

    old, new = environ["POSTROOM_SECRET_KEYS"], generate_key()
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": new}) as later:
        assert await UnsubscribeLinks(later).read(token) is None
        async with Runtime(environ | {"POSTROOM_SECRET_KEYS": f"{new},{old}"}) as during:
            assert await UnsubscribeLinks(during).read(token)
            async with during.database.transaction() as connection:
                await rekey_lasting_keys(connection, during.keyring)
        assert await UnsubscribeLinks(later).read(token) == Link("pat@example.com", Category.MARKETING, "shop", 7)


@pytest.mark.timeout(180)
async def test_the_page_in_a_browser(feedback, browser):
    await add_topics(feedback)
    page = await (await browser.new_context(viewport={"width": 320, "height": 640})).new_page()
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))

    async def press(role, name, heading):
        async with page.expect_navigation():
            await page.get_by_role(role, name=name).click()
        assert await page.inner_text("h1") == heading
        assert await page.evaluate("document.documentElement.scrollWidth") == 320
        await feedback.process()

    await page.goto(str(feedback.http.base_url.join(await feedback.link())))
    assert await page.locator("button:visible").all_inner_texts() == ["Unsubscribe"]
    shown = await page.inner_text("body")
    assert all(words in shown for words in ("Shop", "1 High Street", "p***@example.com", "are always sent"))

    await press("button", "Unsubscribe", "You are unsubscribed")
    assert await feedback.suppressed() == {NO_MARKETING}
    await press("button", "Turn on Marketing", "You are subscribed")
    assert await feedback.suppressed() == set()
    assert await page.locator(".topic > span:first-child").all_inner_texts() == ["Comments <b>& replies"]
    await press("switch", "Email", "Your choice is saved")
    assert not await page.get_by_role("switch", name="Email").is_checked()
    assert await channels_in_use(feedback, "comments") == {"in_app"}
    await press("button", "Turn off Notifications", "You are unsubscribed")
    assert await feedback.suppressed() == {NO_NOTIFICATIONS}
    assert complaints == []
