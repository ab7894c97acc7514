"""Holds each row of the table of sections in docs/configuration.md."""

import re
from pathlib import Path

import pytest

from postroom_core.access.callers import Caller, ForbiddenError, Permission, with_implied
from postroom_core.admin.apply import ConfigurationFile, apply_configuration
from postroom_core.config.sections import ConfigurationError

MANUAL = (Path(__file__).parents[3] / "docs" / "configuration.md").read_text()
DOCUMENTED = dict(re.findall(r"^\| \[`(\w+)`\]\S+ \| \*\*(\w+)\.\*\* .+ \| Unchanged \|$", MANUAL, re.MULTILINE))

SMTP = {"kind": "smtp", "host": "localhost", "from_address": "a@example.com"}
ENDPOINT = {"url": "https://example.com/", "secret_env": "EMAIL_SIGNING"}
FCM = {"kind": "fcm", "secret_env": "EMAIL_FCM"}
TEXT = {"subject": "Hi", "body": "Hi"}
# For each section: its table, an entry that stays in the file, and the settings of the entry that is left out.
SECTIONS = {
    "providers": ("email_provider", SMTP | {"name": "relay", "default": True}, SMTP),
    "templates": ("template", TEXT | {"name": "first"}, TEXT),
    "brands": ("brand", {"name": "first"}, {"default": True}),
    "tables": ("record_table", {"name": "first", "fields": {}}, {"fields": {"result": "phi"}}),
    "producers": ("producer", {"name": "default"}, {"max_per_day": 1}),
    "endpoints": ("endpoint", {"name": "first"}, ENDPOINT),
    "topics": ("notification_topic", {"name": "first"}, {}),
    "push_apps": ("channel_account", FCM | {"name": "first"}, FCM),
    "channel_accounts": ("channel_account", {"name": "first", "channel": "slack"}, {"channel": "slack"}),
}
CHANGED_COLUMNS = {"Kept": {}, "Disabled": {"enabled": False}, "Retired": {"retired": True}}


async def rows(harness, table):
    return dict(await harness.sql(f"SELECT name, to_jsonb(one) - 'updated_at' FROM {table} AS one"))


def test_the_manual_has_a_row_for_every_section():
    assert DOCUMENTED.keys() == SECTIONS.keys() == ConfigurationFile.model_fields.keys()


@pytest.mark.parametrize("section", SECTIONS)
async def test_an_absent_section_and_an_absent_entry_do_what_the_manual_says(harness, slack_installed, section):
    table, first, second = SECTIONS[section]
    both = {section: [first, second | {"name": "second"}]}
    await harness.configure(**both)
    before = await rows(harness, table)

    assert await harness.configure() == await harness.configure(**{section: None}) == []
    assert await rows(harness, table) == before

    outcome = DOCUMENTED[section]
    changes = await harness.configure(**{section: [first]})
    assert [(one.action, one.name) for one in changes] == ([] if outcome == "Kept" else [("remove", "second")])
    expected = {first["name"]: before[first["name"]]}
    if outcome != "Removed":
        expected["second"] = before["second"] | CHANGED_COLUMNS[outcome]
    assert await rows(harness, table) == expected
    assert await harness.configure(**{section: [first]}) == []

    await harness.configure(**both)
    assert await rows(harness, table) == before


async def test_an_empty_list_leaves_out_every_entry(harness):
    await harness.configure(producers=[{"name": "default"}])
    assert [(one.action, one.name) for one in await harness.configure(producers=[])] == [("remove", "default")]
    with pytest.raises(ConfigurationError, match="exactly one provider"):
        await harness.configure(providers=[])


async def test_an_absent_template_or_translation_stays_active(harness):
    english, french, other = (
        {"name": "hello"} | TEXT,
        {"name": "hello", "locale": "fr"} | TEXT,
        {"name": "bye"} | TEXT,
    )
    await harness.configure(templates=[english, french, other])
    assert await harness.configure(templates=[english]) == []
    assert [status for (status,) in await harness.sql("SELECT status FROM template_version")] == ["ACTIVE"] * 3


async def test_an_absent_brand_stops_being_the_default_when_another_becomes_it(harness):
    await harness.configure(brands=[{"name": "old", "default": True}])
    await harness.configure(brands=[{"name": "new", "default": True}])
    assert dict(await harness.sql("SELECT name, is_default FROM brand")) == {"old": False, "new": True}


@pytest.mark.parametrize(("section", "channel"), [("endpoints", "webhook"), ("channel_accounts", "slack")])
async def test_an_account_that_a_topic_names_cannot_be_left_out(harness, slack_installed, section, channel):
    topic = {"name": "news", "default_channels": [channel], "accounts": {channel: "second"}}
    await harness.configure(topics=[topic], **{section: [SECTIONS[section][2] | {"name": "second"}]})
    with pytest.raises(ConfigurationError, match=r"topic news: .* must name one of"):
        await harness.configure(**{section: []})


async def test_only_an_admin_may_apply_and_the_audit_log_names_them(harness):
    def apply(permission):
        caller = Caller("default", "key:pat", with_implied([permission]))
        file = ConfigurationFile.model_validate({"brands": [{"name": "shop"}]})
        return apply_configuration(harness.runtime, caller, file, Path())

    with pytest.raises(ForbiddenError):
        await apply(Permission.MANAGE)
    await apply(Permission.ADMIN)
    assert await harness.sql("SELECT action FROM audit_entry WHERE actor = 'key:pat'") == [("brand.add",)]
