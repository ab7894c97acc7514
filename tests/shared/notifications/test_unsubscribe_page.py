"""Which topics the page behind an unsubscribe link shows and changes."""

import re
from importlib import import_module

import pytest

from tests.support.notification_harness import PAT
from tests.support.stand_ins import Receiver

TOPICS = [
    {"name": "news", "default_channels": ["in_app", "email"]},
    {"name": "fertility", "label": "Fertility news", "default_channels": ["in_app", "email"]},
    {"name": "results", "default_channels": ["in_app"]},
]
PARTNER = PAT | {"user_id": "sam"}


@pytest.fixture
async def link(notifier, feedback):
    await notifier.configure(topics=TOPICS)
    return await feedback.link()


async def switches(feedback, link):
    return set(re.findall(r'name="turn_(on|off)" value="(\w+:\w+)"', (await feedback.http.get(link)).text))


async def listed(feedback, link):
    return {switch.partition(":")[0] for _, switch in await switches(feedback, link)}


async def test_it_lists_what_has_reached_the_person_or_what_they_have_set(notifier, feedback, link, stand_in):
    receiver = await stand_in(Receiver)
    hook = {"name": "crm_sync", "default_channels": ["webhook", "push"], "accounts": {"webhook": "crm"}}
    await notifier.configure(topics=[*TOPICS, hook], endpoints=[receiver.settings()])
    await notifier.notify(topic="crm_sync")
    await notifier.notify(topic="fertility", recipients=["user:lee"])
    assert await listed(feedback, link) == set()
    await notifier.notify()
    assert await switches(feedback, link) == {("off", "news:email"), ("off", "news:in_app")}
    assert "Fertility" not in (await feedback.http.get(link)).text

    for choice, expected in [
        ({"subscribed": True}, {"news", "results"}),
        ({"subscribed": None}, {"news"}),
        ({"channels": {"in_app": False}}, {"news", "results"}),
    ]:
        await notifier.call("PATCH", "/users/pat/preferences", {"topics": {"results": choice}})
        assert await listed(feedback, link) == expected

    # The link outlives all that retention deletes.
    await notifier.sql("DELETE FROM delivery")
    assert await listed(feedback, link) == {"news", "results"}


async def test_a_post_cannot_tell_a_hidden_topic_from_one_that_does_not_exist(notifier, feedback, link):
    await notifier.notify()
    answers = [await feedback.http.post(link, data={"turn_on": f"{name}:email"}) for name in ("fertility", "nothing")]
    assert [answer.status_code for answer in answers] == [400, 400]
    assert len({re.sub(r'nonce="[^"]+"', "", answer.text) for answer in answers}) == 1
    assert await feedback.entries() == []


async def test_a_shared_mailbox_sees_and_changes_only_what_was_mailed_to_it(notifier, feedback, link):
    await notifier.notify(topic="fertility", recipients=[PARTNER | {"email": "private@example.org"}])
    await notifier.notify(topic="results", recipients=[PARTNER])
    await notifier.call("PATCH", "/users/sam/preferences", {"topics": {"fertility": {"digest": "daily"}}})
    await notifier.notify(topic="fertility", recipients=[PARTNER])
    await notifier.notify()
    assert await switches(feedback, link) == {("off", "news:email")}
    for hidden in ("fertility:email", "results:in_app", "news:in_app"):
        assert (await feedback.http.post(link, data={"turn_off": hidden})).status_code == 400

    await feedback.http.post(link, data={"turn_off": "news:email"})
    await feedback.process()
    assert await switches(feedback, link) == {("on", "news:email")}
    assert await notifier.sql("SELECT user_id FROM topic_preference WHERE topic = 'news'") == [("pat",)]
    await notifier.pass_time()
    assert await switches(feedback, link) == {("on", "news:email"), ("off", "fertility:email")}


async def test_the_migration_reads_from_history_what_the_fan_out_now_records(notifier, link):
    await notifier.call("PATCH", "/users/sam/preferences", {"topics": {"fertility": {"digest": "daily"}}})
    await notifier.prefer("lee", channels={"in_app": False})
    await notifier.notify(recipients=[PAT, "user:lee"])
    await notifier.notify(topic="fertility", recipients=[PARTNER])
    await notifier.pass_time()

    async def recorded():
        return [
            await notifier.sql(f"SELECT * FROM {one} ORDER BY 1, 2") for one in ("received_topic", "notification_mail")
        ]

    before = await recorded()
    assert before[0] == [row[1:] for row in before[1]] == [("pat", "news"), ("sam", "fertility")]
    await notifier.sql("TRUNCATE received_topic, notification_mail")
    for statement in import_module("postroom_schema.migrations.versions.0010_user_owners").SQL.split(";\n\n"):
        if statement.startswith("INSERT"):
            await notifier.sql(statement)
    assert await recorded() == before
